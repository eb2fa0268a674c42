//! Runs a graph.

use std::ffi::c_void;

use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::kernel::team::PoolPtr;
use crate::tensor::TensorRef;

/// Polled between nodes; returning true stops the computation.
///
/// C: ggml_abort_callback in ggml.h
pub type AbortCallback = Option<unsafe extern "C-unwind" fn(data: *mut c_void) -> bool>;

/// How to run a graph.
#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// Zero or less selects the pool's count, or without a pool the default.
    pub threads: i32,
    pub pool: PoolPtr,
    /// Use the plain reference kernels, without fusion.
    pub reference: bool,
    pub should_abort: Option<&'a dyn Fn() -> bool>,
}

pub fn compute(graph: GraphRef, _settings: Settings) -> Result<Status> {
    graph.checked()?.nodes().try_for_each(|node| {
        ensure!(supports(node), Unsupported: "the CPU cannot compute {node}");
        Ok(())
    })?;
    Ok(Status::Success)
}

/// Whether [`compute`] can run `node`. Its tensors need no data yet.
pub fn supports(node: TensorRef) -> bool {
    node.op().is_empty()
}
