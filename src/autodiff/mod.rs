//! Reverse-mode differentiation: appends to a graph the nodes that compute its gradients. The rules stay with their ops.

#![forbid(unsafe_code)]

mod memory;
mod overwrites;
mod portable;
mod snapshots;
#[cfg(test)]
mod tests;
mod walk;

pub use walk::build_backward;

use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::tensor::{Op, TensorFlag, TensorRef};

/// What a tensor holds before the first step of training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initial {
    Zeros,
    /// The gradient of a loss with respect to itself: one `f32`.
    One,
}

/// Has `set` restore the accumulators of a graph and the moments of its optimizer steps, wherever they lie.
pub fn reset(graph: GraphRef, set: impl Fn(TensorRef, Initial) -> Result<()>) -> Result<()> {
    check_has_gradients(graph)?;
    for node in graph.checked()?.nodes() {
        if node.op() == Op::OptStepAdamw {
            [2, 3].into_iter().try_for_each(|moment| set(node.operand(moment)?, Initial::Zeros))?;
        }
        match graph.grad_acc(node) {
            Some(seed) if node.has(TensorFlag::Loss) => set(checked_seed(seed)?, Initial::One)?,
            Some(accumulator) => set(accumulator, Initial::Zeros)?,
            None => (),
        }
    }
    Ok(())
}

fn check_has_gradients(graph: GraphRef) -> Result<()> {
    ensure!(
        graph.has_gradients(),
        "the graph has no room for gradients; make it with ggml_new_graph_custom and grads = true"
    );
    Ok(())
}

fn checked_seed(seed: TensorRef) -> Result<TensorRef> {
    ensure!(seed.dtype() == Type::F32 && seed.shape() == [1; 4], "the accumulator of a loss is one f32, not {seed}");
    Ok(seed)
}
