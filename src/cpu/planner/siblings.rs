//! Finds small products that share their inputs, such as a layer's queries, keys and values, to run them in one fork.
//!
//! The later ones go to scratch memory and are copied in their turn, so it does not matter what lies between them.

use super::{computed_from, is_computed, restored};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul;
use crate::kernel::{Exec, Node, RawView, View};
use crate::ops;
use crate::tensor::{Op, TensorRef};

/// With more columns, each product is worth a fork of its own.
const MOST_COLUMNS: usize = 4;
/// Copying a larger result would take longer than a fork.
const MOST_COPIED: usize = 8192;
const MOST_SIBLINGS: usize = 4;
const SEARCHED_NODES: usize = 96;

pub struct Siblings {
    /// Places in the graph, in order.
    places: [usize; MOST_SIBLINGS],
    count: usize,
}

impl Siblings {
    /// The product at `first` and those that may join it, if any may.
    #[inline]
    pub fn find(graph: GraphRef, first: usize, exec: &Exec) -> Option<Self> {
        let product = graph.node(first);
        if product.op() != Op::MulMat || exec.workers.wanted() == 1 || !exec.caches.are_lasting() {
            return None;
        }
        let inputs = product.src(1).filter(|inputs| inputs.layout().rows() <= MOST_COLUMNS)?;
        let readers = usize::try_from(graph.use_count(inputs)?).ok().filter(|&readers| readers > 1)?;
        can_join(graph, first).then_some(())?;
        let mut siblings = Self { places: [first; MOST_SIBLINGS], count: 1 };
        let later = (first + 1..graph.n_nodes()).take(SEARCHED_NODES);
        let products =
            later.filter(|&place| graph.node(place).op() == Op::MulMat && graph.node(place).src(1) == Some(inputs));
        let is_small = |&place: &usize| graph.node(place).elements() <= MOST_COPIED && can_join(graph, place);
        for place in products.take(readers - 1).filter(is_small).take(MOST_SIBLINGS - 1) {
            siblings.places[siblings.count] = place;
            siblings.count += 1;
        }
        (siblings.count > 1).then_some(siblings)
    }

    pub fn places(&self) -> &[usize] {
        &self.places[..self.count]
    }

    /// Computes the first product, and the others early. Returns false, having done nothing, if its result lies on
    /// any of their operands.
    fn run(&self, graph: GraphRef, exec: &Exec) -> Result<bool> {
        let first = graph.node(self.places[0]);
        // SAFETY: as for a node that runs alone, which covers the weights of the later nodes.
        let (node, output) = unsafe { Node::new(exec, first, RawView::of(first)?, 0) };
        let mut all = Vec::with_capacity(self.count);
        for product in self.places().iter().map(|&place| graph.node(place)) {
            // SAFETY: as above.
            all.push((product, unsafe { node.weights_of(product.operand(0)?)? }));
        }
        matmul::multiply_early(exec, node.src(1)?, &all, output)
    }
}

/// Computes the product at `place` with its siblings, or writes it if it was computed early. Returns whether it did.
#[inline]
pub fn run(graph: GraphRef, place: usize, exec: &Exec) -> Result<bool> {
    let product = graph.node(place);
    let Some(early) = exec.caches.take_early(product) else {
        return Siblings::find(graph, place, exec).map_or(Ok(false), |siblings| siblings.run(graph, exec));
    };
    // SAFETY: as for a node that runs alone.
    let (_, output) = unsafe { Node::new(exec, product, RawView::of(product)?, 0) };
    exec.copy(View::over(&early.values, product.shape()), output).map(|()| true)
}

fn can_join(graph: GraphRef, place: usize) -> bool {
    let product = graph.node(place);
    let has_data = |weights: TensorRef| weights.base().op() == Op::None && !weights.data().is_null();
    is_computed(product)
        && ops::matmul::is_plain_quantized(product)
        && product.src(0).is_some_and(has_data)
        && !restored::is_needed(product)
        && !is_gated(graph, place)
}

/// Whether a gate follows, with which the product is better fused.
fn is_gated(graph: GraphRef, place: usize) -> bool {
    let is_its_gate = |node: TensorRef| {
        node.op() == Op::Glu && node.src(1).is_some() && node.sources().any(|source| source == graph.node(place))
    };
    computed_from(graph, place + 1).take(2).any(|(_, node)| is_its_gate(node))
}
