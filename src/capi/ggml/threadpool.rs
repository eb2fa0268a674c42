//! The parameters of thread pools.

use crate::failure::or_abort;
use crate::kernel::team::PoolParams;

/// The parameters of a pool of `n_threads` that may run on any CPU, at normal priority.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_threadpool_params_default(n_threads: i32) -> PoolParams {
    PoolParams::new(n_threads)
}

/// Sets `*p` to `ggml_threadpool_params_default(n_threads)`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_params_init(p: *mut PoolParams, n_threads: i32) {
    or_abort(|| {
        ensure!(!p.is_null(), "the thread pool parameters are NULL");
        // SAFETY: the caller passes room for the struct.
        unsafe { p.write(PoolParams::new(n_threads)) };
        Ok(())
    })
}

/// Whether pools made from the two would behave alike.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_params_match(p0: Option<&PoolParams>, p1: Option<&PoolParams>) -> bool {
    or_abort(|| p0.zip(p1).map(|(p0, p1)| p0.matches(p1)).ok_or_else(|| error!("the thread pool parameters are NULL")))
}
