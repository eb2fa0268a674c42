//! Runs a graph.

use std::ffi::c_void;

use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::kernel::Exec;
use crate::kernel::team::{Pool, PoolPtr};
use crate::ops::{self, Node};
use crate::tensor::{TensorFlag, TensorRef};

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

pub fn compute(graph: GraphRef, settings: Settings) -> Result<Status> {
    let pool = settings.pool.optional();
    let exec = Exec::new(pool.unwrap_or(Pool::shared()), Pool::resolve(pool, settings.threads), settings.reference);
    compute_with(graph, &exec, settings.should_abort)
}

pub fn compute_with(graph: GraphRef, exec: &Exec, should_abort: Option<&dyn Fn() -> bool>) -> Result<Status> {
    for node in graph.checked()?.nodes() {
        if node.op().is_empty() || !node.has(TensorFlag::Compute) || node.is_empty() {
            continue;
        }
        run(node, exec)
            .map_err(|error| error.context(format_args!("{} {node}", ops::describe(node).to_string_lossy())))?;
        if should_abort.is_some_and(|should_abort| should_abort()) {
            return Ok(Status::Aborted);
        }
    }
    Ok(Status::Success)
}

fn run(tensor: TensorRef, exec: &Exec) -> Result<()> {
    let kernel = ops::def(tensor.op()).run.ok_or_else(|| error!(Unsupported: "the CPU has no kernel for this op"))?;
    let node = Node::new(tensor)?;
    exec.begin(node.dst());
    kernel(&node, exec)
}

/// Whether [`compute`] can run `node`. Its tensors need no data yet.
pub fn supports(node: TensorRef) -> bool {
    let def = ops::def(node.op());
    let whole_blocks = |tensor: TensorRef| !tensor.dtype().is_quantized() || tensor.layout().has_whole_blocks();
    node.op().is_empty()
        || (def.run.is_some() && node.sources().chain([node]).all(whole_blocks) && (def.supports)(node))
}
