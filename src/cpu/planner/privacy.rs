//! Tells which results no program can read, so that a fused step may leave them unwritten.

use super::is_computed;
use crate::backend::{Buffer, Usage};
use crate::dtype::Type;
use crate::graph::GraphRef;
use crate::kernel::RawView;
use crate::tensor::{TensorFlag, TensorRef};

/// How far ahead the end of a result's life is looked for: further than one layer of a model.
const SEARCHED_NODES: usize = 128;

/// Whether the next node's result takes the place of `result`, which nothing can then read, wherever it lies.
pub fn is_overwritten(result: RawView, next: RawView) -> bool {
    next.dtype() == Type::F32 && next.is_same_memory(&result)
}

/// Whether nothing but the node at `reader` can read the one at `place`, itself or through views between the two.
pub fn may_stay_unwritten(graph: GraphRef, place: usize, reader: usize) -> bool {
    let node = graph.node(place);
    // A scheduler's callback may read the sources of the node that ends a slice.
    let is_watched = graph.is_slice() && reader + 1 == graph.n_nodes();
    if is_watched || !belongs_to_allocator(node) {
        return false;
    }
    let is_own = |tensor: &TensorRef| tensor.base() == node;
    let own = || (place..reader).map(|place| graph.node(place)).filter(is_own);
    let reads = |later: usize| graph.node(later).sources().filter(is_own).count();
    if reads(reader) != 1 || (place + 1..=reader).map(reads).sum::<usize>() != own().count() {
        return false;
    }
    let is_counted_once = || own().all(|tensor| graph.use_count(tensor) == Some(1));
    if graph.has_exact_use_counts() {
        return is_counted_once();
    }
    // Other counts may miss a source that was set by hand, or a reader in another graph. The allocator has seen those too,
    // so the proof is that it gives the memory to a later node, and that nothing reads it before.
    let Some(memory) = RawView::if_sound(node) else { return false };
    for later in (reader..graph.n_nodes()).take(SEARCHED_NODES) {
        let other = graph.node(later);
        if later > reader && reads(later) > 0 {
            return false;
        }
        if other.view_src().is_none() && is_computed(other) && RawView::of(other).is_ok_and(|own| own.overlaps(&memory))
        {
            return true;
        }
    }
    // A constructor's inner node is handed to nobody, and a gradient that reads it is counted.
    node.is_inner() && is_counted_once()
}

/// Whether the allocator is free to give the node's memory to another, so that only nodes can count on reading it.
fn belongs_to_allocator(node: TensorRef) -> bool {
    node.view_src().is_none()
        && !node.has(TensorFlag::Output)
        && Buffer::of(node).is_some_and(|buffer| buffer.usage() == Usage::Compute)
}
