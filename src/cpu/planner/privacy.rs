//! Tells which results no program can read, so that a fused step may leave them unwritten.

use super::is_computed;
use crate::backend::{Buffer, Usage};
use crate::graph::GraphRef;
use crate::kernel::RawView;
use crate::tensor::{TensorFlag, TensorRef};

/// How far ahead the end of a result's life is looked for: further than one layer of a model.
const SEARCHED_NODES: usize = 128;

/// Whether the allocator is free to give the node's memory to another, so that only nodes can count on reading it.
pub fn is_unseen(node: TensorRef) -> bool {
    node.view_src().is_none()
        && !node.has(TensorFlag::Output)
        && Buffer::of(node).is_some_and(|buffer| buffer.usage() == Usage::Compute)
}

/// Whether the node at `reader` alone reads the one at `index`, itself or through views between the two.
///
/// A slice has only the use counts to go by, which the scheduler has made afresh. Those of a whole graph miss a source
/// that was set by hand, and a reader in another graph, so the nodes are searched until one takes over the memory. A
/// constructor's inner node has no reader elsewhere.
pub fn is_private(graph: GraphRef, index: usize, reader: usize) -> bool {
    let node = graph.node(index);
    let is_own = |tensor: &TensorRef| tensor.base() == node;
    let is_counted_once = |tensor: TensorRef| graph.use_count(tensor) == Some(1);
    let own = || (index..reader).map(|index| graph.node(index)).filter(is_own);
    let reads = |later: usize| graph.node(later).sources().filter(is_own).count();
    if !own().all(is_counted_once)
        || reads(reader) != 1
        || (index + 1..=reader).map(reads).sum::<usize>() != own().count()
    {
        return false;
    }
    if graph.is_slice() {
        // A scheduler's callback may read the sources of the node that ends a slice.
        return reader + 1 < graph.n_nodes();
    }
    for later in (reader..graph.n_nodes()).take(SEARCHED_NODES) {
        let other = graph.node(later);
        if later > reader && reads(later) > 0 {
            return false;
        }
        if is_computed(other) && other.view_src().is_none() && overlap(other, node) {
            return true;
        }
    }
    node.is_inner()
}

pub fn overlap(a: TensorRef, b: TensorRef) -> bool {
    RawView::of(a).is_ok_and(|a| RawView::of(b).is_ok_and(|b| a.overlaps(&b)))
}
