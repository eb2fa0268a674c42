//! Decides which neighbouring nodes run as one step. The graph itself is never changed.
//!
//! A step gives the same bits as its nodes would one by one, except that a convolution in the place of patches and their
//! product sums in another order. The matchers only say what a step would read and write. [`memory`] alone compares the
//! two, and [`privacy`] alone tells which results may stay unwritten.

mod chain;
mod convolution;
mod fusion;
mod memory;
mod plan;
mod privacy;
mod product;
mod restored;
mod siblings;
mod step;
mod tail;
#[cfg(test)]
mod tests;
mod witness;

pub use self::plan::{KeptPlans, Options, Plan};
pub use self::step::Step;
use crate::error::{Error, Result};
use crate::graph::GraphRef;
use crate::kernel::{Exec, Node, RawView, ViewMut};
use crate::ops;
use crate::tensor::{TensorFlag, TensorRef};

/// Whether there is anything to do for a node.
#[inline]
pub fn is_computed(node: TensorRef) -> bool {
    !node.op().is_empty() && node.has(TensorFlag::Compute) && !node.is_empty()
}

/// The computed nodes from `first` on, with their places.
fn computed_from(graph: GraphRef, first: usize) -> impl Iterator<Item = (usize, TensorRef)> {
    (first..graph.n_nodes()).map(move |index| (index, graph.node(index))).filter(|&(_, node)| is_computed(node))
}

#[inline]
pub fn run_alone(tensor: TensorRef, exec: &Exec) -> Result<()> {
    // SAFETY: a graph that the CPU computes lies in host memory and is left alone meanwhile, and its steps take turns.
    unsafe { run_into(tensor, RawView::of(tensor)?, exec) }
}

/// Computes a node by itself, into `result`.
///
/// # Safety
/// As for [`Node::new`].
#[inline]
pub unsafe fn run_into(tensor: TensorRef, result: RawView, exec: &Exec) -> Result<()> {
    let run = |tensor: TensorRef| {
        // SAFETY: the caller's promise, and the copies in a stand-in are private.
        let (node, result) = unsafe { Node::new(exec, tensor, result, ops::def(tensor.op()).state) };
        run_kernel(&node, result, exec)
    };
    if restored::is_needed(tensor) { restored::with_stand_in(tensor, exec, &run) } else { run(tensor) }
}

#[inline]
fn run_kernel(node: &Node, result: ViewMut, exec: &Exec) -> Result<()> {
    let kernel = ops::def(node.tensor().op()).run;
    kernel.ok_or_else(|| error!(Unsupported: "the CPU has no kernel for this op"))?(node, result, exec)
}

/// Says which node an error comes from.
#[cold]
pub fn blame(node: TensorRef, error: Error) -> Error {
    error.context(format_args!("{} {node}", ops::describe(node).to_string_lossy()))
}
