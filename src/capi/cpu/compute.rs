//! Computing graphs, and the threads that do it.

use crate::cpu::{self, ComputePlan, Settings};
use crate::failure::{Status, or_abort};
use crate::graph::{ConstGraphPtr, GraphPtr};
use crate::kernel::team::{PoolParams, PoolPtr};
use crate::sys::threads::{self, RawNumaStrategy};
use crate::tensor::ContextPtr;

/// `ggml_graph_plan` and `ggml_graph_compute` in one call. It takes no memory from `ctx`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_compute_with_ctx(
    ctx: ContextPtr,
    cgraph: GraphPtr,
    n_threads: i32,
) -> Status {
    let _ = ctx;
    or_abort(|| cpu::compute(cgraph.get()?, Settings { threads: n_threads, ..Settings::default() }))
}

/// Prepares `ggml_graph_compute`. With `n_threads` of 0 or less it uses the pool's count, or 4 if `threadpool` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_plan(
    cgraph: ConstGraphPtr,
    n_threads: i32,
    threadpool: PoolPtr,
) -> ComputePlan {
    or_abort(|| cgraph.get().map(|_| ComputePlan::new(n_threads, threadpool)))
}

/// Computes the nodes of a graph on the CPU. The results have the same bits at any thread count, and no more threads
/// are used than the machine can run at once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_compute(cgraph: GraphPtr, cplan: *mut ComputePlan) -> Status {
    // SAFETY: the plan is null or valid, and its callback accepts its data.
    or_abort(|| unsafe { cplan.as_ref().ok_or_else(|| error!("the plan is NULL"))?.compute(cgraph.get()?) })
}

/// Makes a pool of worker threads. Its CPU mask and priority also apply to a thread that computes a graph on it, until
/// that thread computes without the pool or frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_new(params: Option<&mut PoolParams>) -> PoolPtr {
    or_abort(|| PoolPtr::new(params.as_deref()))
}

/// Ends a pool's threads and frees it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_free(threadpool: PoolPtr) {
    // SAFETY: the caller is done with the pool.
    unsafe { threadpool.free() }
}

/// The most threads that a graph on this pool can use, counting the caller.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_get_n_threads(threadpool: PoolPtr) -> i32 {
    or_abort(|| Ok(threadpool.get()?.threads() as i32))
}

/// Sends the pool's threads to sleep at once. The next graph wakes them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_pause(threadpool: PoolPtr) {
    or_abort(|| threadpool.get().map(|pool| pool.pause()))
}

/// Undoes `ggml_threadpool_pause`. Threads wake when a graph needs them, so calling this is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_threadpool_resume(threadpool: PoolPtr) {
    or_abort(|| threadpool.get().map(drop))
}

/// Chooses how worker threads are spread over NUMA nodes. Call it once, before the first graph.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_numa_init(numa: RawNumaStrategy) {
    or_abort(|| numa.get().map(threads::init_numa))
}

/// Whether `ggml_numa_init` found more than one NUMA node.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_is_numa() -> bool {
    threads::is_numa()
}
