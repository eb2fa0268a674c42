//! Requests what the coming nodes need. A model's weights flush the caches between one visit of a node and the next.

use crate::graph::GraphRef;
use crate::kernel::Exec;
use crate::tensor::Op;

/// A node's sources are requested this many nodes ahead, and its own struct twice as many.
const NODES: usize = 4;

pub struct Lookahead {
    graph: GraphRef,
    /// The first node that has not been reached.
    reached: usize,
    /// The place after the product whose weights were announced last.
    announced: usize,
}

impl Lookahead {
    pub fn new(graph: GraphRef) -> Self {
        Self { graph, reached: 0, announced: 0 }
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
            let product = (index..count).find(|&index| graph.node(index).op() == Op::MulMat);
            self.announced = product.map_or(count, |product| product + 1);
            if let Some(weights) = product.and_then(|product| graph.node(product).src(0)) {
                exec.workers.announce(weights.data(), weights.nbytes());
            }
        }
    }
}
