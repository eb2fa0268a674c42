//! Requests what the coming nodes need. A model's weights flush the caches between one visit of a node and the next.

use super::planner::Siblings;
use crate::graph::GraphRef;
use crate::kernel::Exec;
use crate::kernel::matmul::Strips;
use crate::kernel::team::{MOST_SPANS, Span};
use crate::sys::numa;
use crate::tensor::Op;

/// A node's sources are requested this many nodes ahead, and its own struct twice as many.
const NODES: usize = 4;

pub struct Lookahead {
    graph: GraphRef,
    /// The first node that has not been reached.
    reached: usize,
    /// The place after the product whose weights were announced last.
    announced: usize,
    /// The last products that were announced together.
    siblings: Option<Siblings>,
}

impl Lookahead {
    pub fn new(graph: GraphRef) -> Self {
        Self { graph, reached: 0, announced: 0, siblings: None }
    }

    /// Node `index` is about to run.
    #[inline]
    pub fn reach(&mut self, index: usize, exec: &Exec) {
        // A graph that has not forked yet is small enough to stay in the cache.
        if !exec.workers.has_helpers() {
            return;
        }
        let (graph, count) = (self.graph, self.graph.n_nodes());
        for passed in self.reached..count.saturating_sub(2 * NODES).min(index + 1) {
            graph.node(passed + 2 * NODES).prefetch();
            graph.node(passed + NODES).sources().for_each(|source| source.prefetch());
        }
        self.reached = index + 1;
        if index >= self.announced {
            self.announce_next_product(index, exec);
        }
    }

    fn announce_next_product(&mut self, index: usize, exec: &Exec) {
        let (graph, count) = (self.graph, self.graph.n_nodes());
        let is_early = |place: &usize| self.siblings.iter().any(|siblings| siblings.places()[1..].contains(place));
        let product = (index..count).find(|place| graph.node(*place).op() == Op::MulMat && !is_early(place));
        self.announced = product.map_or(count, |product| product + 1);
        let Some(product) = product else { return };
        let siblings = Siblings::find(graph, product, exec);
        let mut spans = [Span::default(); MOST_SPANS];
        for (span, &place) in spans.iter_mut().zip(siblings.as_ref().map_or(&[product][..], Siblings::places)) {
            *span = graph.node(place).src(0).map_or(*span, |weights| (weights.data().cast_const(), weights.nbytes()));
        }
        let is_repacked = graph.node(product).src(0).is_some_and(Strips::holds);
        exec.workers.announce_all(&spans, if is_repacked { numa::parts() } else { 1 });
        self.siblings = siblings.or(self.siblings.take());
    }
}
