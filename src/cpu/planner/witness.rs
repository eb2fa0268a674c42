//! Proves that the tensors of a fused step are as they were when it was planned.
//!
//! A program may edit any tensor between two runs of a graph, or from a callback during one, without telling anybody.
//! Only a new reader of another node's result needs a new allocation, since the allocator has given that memory away.

use std::ops::Range;

use crate::backend::{Buffer, Usage};
use crate::graph::GraphRef;
use crate::kernel::matmul::Strips;
use crate::tensor::{Essence, TensorRef};

/// It compares the addresses that it holds and never follows them, since their tensors may be gone.
pub struct Witness(Vec<Facts>);

/// All that the planner asks of a tensor.
#[derive(PartialEq)]
struct Facts {
    tensor: TensorRef,
    essence: Essence,
    usage: Option<Usage>,
    is_repacked: bool,
    /// Of a node.
    use_count: Option<i32>,
}

impl Witness {
    /// For the `nodes` of a step, and the `later` ones that it computes too.
    pub fn of(graph: GraphRef, nodes: Range<usize>, later: impl Iterator<Item = usize>) -> Self {
        let mut all = Vec::with_capacity(2 * nodes.len() + 2);
        visit(graph, nodes, later, |facts| {
            all.push(facts);
            true
        });
        Self(all)
    }

    pub fn holds_in(&self, graph: GraphRef, nodes: Range<usize>, later: impl Iterator<Item = usize>) -> bool {
        let mut known = self.0.iter();
        visit(graph, nodes, later, |facts| known.next() == Some(&facts)) && known.next().is_none()
    }
}

/// Shows `accepts` the nodes, and their sources outside the step, until it refuses one.
#[inline]
fn visit(
    graph: GraphRef,
    nodes: Range<usize>,
    later: impl Iterator<Item = usize>,
    mut accepts: impl FnMut(Facts) -> bool,
) -> bool {
    let facts = |tensor: TensorRef, use_count| Facts {
        tensor,
        essence: tensor.essence(),
        usage: Buffer::of(tensor).map(Buffer::usage),
        is_repacked: Strips::holds(tensor),
        use_count,
    };
    let is_outside = |source: &TensorRef| !nodes.clone().any(|place| graph.node(place) == *source);
    nodes.clone().chain(later).map(|place| graph.node(place)).all(|node| {
        accepts(facts(node, graph.use_count(node)))
            && node.sources().filter(is_outside).all(|source| accepts(facts(source, None)))
    })
}
