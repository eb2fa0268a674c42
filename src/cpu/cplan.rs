//! The public compute plan.

use std::ffi::c_void;

use super::{AbortCallback, Settings};
use crate::error::Result;
use crate::failure::{Fallback, Status};
use crate::graph::GraphRef;
use crate::kernel::team::{Pool, PoolPtr};

/// How `ggml_graph_compute` runs a graph. Get one from `ggml_graph_plan`.
///
/// C: struct ggml_cplan in ggml-cpu.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ComputePlan {
    /// Bytes that the caller must provide in `work_data`. Always 0 here: each thread keeps its own scratch memory.
    pub work_size: usize,
    pub work_data: *mut u8,
    pub n_threads: i32,
    /// NULL selects the library's own threads.
    pub threadpool: PoolPtr,
    /// Polled between nodes; returning true ends the graph with `GGML_STATUS_ABORTED`.
    pub abort_callback: AbortCallback,
    pub abort_callback_data: *mut c_void,
    /// Selects the plain reference kernels, without fusion.
    pub use_ref: bool,
}

impl ComputePlan {
    pub fn new(n_threads: i32, threadpool: PoolPtr) -> Self {
        Self {
            work_size: 0,
            work_data: std::ptr::null_mut(),
            n_threads: Pool::resolve(threadpool.optional(), n_threads) as i32,
            threadpool,
            abort_callback: None,
            abort_callback_data: std::ptr::null_mut(),
            use_ref: false,
        }
    }

    /// # Safety
    /// The abort callback accepts its data.
    pub unsafe fn compute(&self, graph: GraphRef) -> Result<Status> {
        ensure!(
            self.work_size == 0 || !self.work_data.is_null(),
            "the plan's work_size is {}, but its work_data is NULL",
            self.work_size
        );
        // SAFETY: the caller's promise.
        let should_abort = self.abort_callback.map(|callback| move || unsafe { callback(self.abort_callback_data) });
        let should_abort = should_abort.as_ref().map(|callback| callback as &dyn Fn() -> bool);
        super::compute(
            graph,
            Settings {
                threads: self.n_threads,
                pool: self.threadpool,
                reference: self.use_ref,
                should_abort,
                is_interrupted: None,
            },
        )
    }
}

impl Fallback for ComputePlan {
    fn fallback() -> Self {
        Self::new(0, PoolPtr::default())
    }
}
