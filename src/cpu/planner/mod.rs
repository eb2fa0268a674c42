//! Decides which neighbouring nodes run as one step. The graph itself is never changed.
//!
//! A step gives the same bits as its nodes would one by one, except that a convolution in the place of patches and their
//! product sums in another order.

mod chain;
mod convolution;
mod group_norm;
mod in_place;
mod privacy;
mod product;
mod restored;
mod siblings;
#[cfg(test)]
mod tests;

use self::chain::Chain;
use self::convolution::FusedConvolution;
use self::group_norm::FusedGroupNorm;
use self::product::FusedProduct;
pub use self::siblings::Siblings;
use crate::error::{Error, Result};
use crate::graph::GraphRef;
use crate::kernel::{Exec, Node, RawView, ViewMut};
use crate::ops;
use crate::tensor::{Op, TensorFlag, TensorRef};

/// Whether there is anything to do for a node.
#[inline]
pub fn is_computed(node: TensorRef) -> bool {
    !node.op().is_empty() && node.has(TensorFlag::Compute) && !node.is_empty()
}

/// The computed nodes from `first` on, with their places.
fn computed_from(graph: GraphRef, first: usize) -> impl Iterator<Item = (usize, TensorRef)> {
    (first..graph.n_nodes()).map(move |index| (index, graph.node(index))).filter(|&(_, node)| is_computed(node))
}

/// Runs the computed node at `index`, and if `fuses` perhaps some that follow. Returns the place after the last.
#[inline]
pub fn run_step(graph: GraphRef, index: usize, fuses: bool, exec: &Exec) -> Result<usize> {
    let tensor = graph.node(index);
    if restored::is_needed(tensor) {
        return restored::run(tensor, exec).map(|()| index + 1).map_err(|error| blame(tensor, error));
    }
    if fuses
        && Chain::may_start(tensor)
        && let Some(chain) = Chain::find(graph, index)
    {
        return chain.run(exec).map(|()| chain.end);
    }
    if fuses && tensor.op() == Op::MulMat && siblings::run(graph, index, exec).map_err(|error| blame(tensor, error))? {
        return Ok(index + 1);
    }
    if fuses
        && matches!(tensor.op(), Op::MulMat | Op::MulMatId)
        && let Some(product) = FusedProduct::find(graph, index)
    {
        return product.run(exec).map(|()| product.end).map_err(|error| blame(tensor, error));
    }
    if fuses
        && FusedConvolution::may_start(tensor)
        && let Some(convolution) = FusedConvolution::find(graph, index)
    {
        return convolution.run(exec).map(|()| convolution.end).map_err(|error| blame(tensor, error));
    }
    if fuses
        && tensor.op() == Op::GroupNorm
        && let Some(norm) = FusedGroupNorm::find(graph, index)
    {
        return norm.run(exec).map(|()| norm.end).map_err(|error| blame(tensor, error));
    }
    run_alone(tensor, exec).map(|()| index + 1).map_err(|error| blame(tensor, error))
}

#[inline]
fn run_alone(tensor: TensorRef, exec: &Exec) -> Result<()> {
    // SAFETY: a graph that the CPU computes lies in host memory and is left alone meanwhile, and its steps take turns.
    let (node, result) = unsafe { Node::new(exec, tensor, RawView::of(tensor)?, ops::def(tensor.op()).state) };
    run_kernel(&node, result, exec)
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
