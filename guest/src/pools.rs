//! Thread pools. A program gets the host's own pool, which it may pass to any of the host's functions. For each we keep
//! a pool of the core with the same CPUs, priority and polling.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::abi::{Object, PoolParams};
use crate::core::Core;
use crate::host::Host;

/// The most threads that ggml allows.
const MAX_THREADS: c_int = 512;

/// One of the core's pools.
pub struct Pool {
    core: &'static Core,
    pub object: Object,
}

impl Pool {
    fn new(core: &'static Core, params: &PoolParams) -> Arc<Self> {
        // SAFETY: the parameters have the same layout in every version.
        Arc::new(Self { core, object: unsafe { (core.threadpool_new)(params) } })
    }

    pub fn pause(&self) {
        // SAFETY: the pool is live.
        unsafe { (self.core.threadpool_pause)(self.object) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.core.threadpool_free)(self.object) }
    }
}

/// Each of the hosts' pools, with ours.
fn pairs() -> MutexGuard<'static, Vec<(Object, Arc<Pool>)>> {
    static PAIRS: Mutex<Vec<(Object, Arc<Pool>)>> = Mutex::new(Vec::new());
    PAIRS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Our pool for the host's. A default one serves for null, and for pools that the host made without our seeing it.
pub fn counterpart(core: &'static Core, host_pool: Object) -> Arc<Pool> {
    static DEFAULT: OnceLock<Arc<Pool>> = OnceLock::new();
    // SAFETY: any count is allowed.
    let default = || Pool::new(core, &unsafe { (core.threadpool_params_default)(MAX_THREADS) });
    let paired = pairs().iter().find(|(own, _)| *own == host_pool).map(|(_, pool)| pool.clone());
    paired.unwrap_or_else(|| DEFAULT.get_or_init(default).clone())
}

pub fn create(host: &Host, params: &PoolParams) -> Object {
    // SAFETY: that is the function's signature.
    let create = unsafe { host.cpu_function::<extern "C" fn(&PoolParams) -> Object>(c"ggml_threadpool_new") };
    let host_pool = create.map_or(0, |create| create(params));
    if host_pool != 0 {
        let pool = Pool::new(host.core, params);
        // A pool that the program freed through the host's own function may have had this address.
        forget(host_pool);
        pairs().push((host_pool, pool));
    }
    host_pool
}

/// # Safety
/// `host_pool` is null or one of the host's pools, which is not used again.
pub unsafe fn free(host: &Host, host_pool: Object) {
    forget(host_pool);
    // SAFETY: that is the function's signature.
    if let Some(free) = unsafe { host.cpu_function::<extern "C" fn(Object)>(c"ggml_threadpool_free") } {
        free(host_pool);
    }
}

fn forget(host_pool: Object) {
    pairs().retain(|(own, _)| *own != host_pool);
}
