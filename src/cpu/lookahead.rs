//! Requests what the coming nodes need. A model's weights flush the caches between one visit of a node and the next.

use super::planner::{Step, is_computed};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul::{STRIP, Strips};
use crate::kernel::team::{MOST_SPANS, Span};
use crate::kernel::{Exec, RawView};
use crate::sys::numa;
use crate::tensor::{Op, TensorRef};

/// A node's sources are requested this many nodes ahead, and its own struct twice as many.
const NODES: usize = 4;

pub struct Lookahead {
    graph: GraphRef,
    /// The first node that has not been reached.
    reached: usize,
    /// The place after the product whose weights were announced last, or after the node that will choose its experts.
    announced: usize,
}

impl Lookahead {
    pub fn new(graph: GraphRef) -> Self {
        Self { graph, reached: 0, announced: 0 }
    }

    /// Node `index` is about to run. `coming` is the rest of the plan.
    #[inline]
    pub fn reach(&mut self, index: usize, coming: &[Step], exec: &Exec) {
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
            self.announce_next_product(index, coming, exec);
        }
    }

    fn announce_next_product(&mut self, index: usize, steps: &[Step], exec: &Exec) {
        let (graph, step) = (self.graph, steps.iter().find(|step| step.is_product() && !step.is_early()));
        self.announced = step.map_or(graph.n_nodes(), |step| step.nodes.start + 1);
        let Some((step, weights)) = step.and_then(|step| Some((step, graph.node(step.nodes.start).src(0)?))) else {
            return;
        };

        let (place, product, mut coming) = (step.nodes.start, graph.node(step.nodes.start), Coming::default());
        if product.op() == Op::MulMat {
            for weights in [place].into_iter().chain(step.later_siblings()).filter_map(|place| graph.node(place).src(0))
            {
                coming.add((weights.data().cast_const(), weights.nbytes()), weights.layout().rows());
            }
        } else if let Some(ids) = product.src(2).filter(|ids| is_computed(product) && ids.elements() <= MOST_SPANS) {
            if let Some(router) = (index..place).find(|&earlier| graph.node(earlier) == ids.base()) {
                self.announced = router + 1;
                return;
            }
            // The product reports what is wrong with its ids.
            let _ = coming.add_experts(weights, ids, exec);
        }
        let nodes = if Strips::holds(weights) { numa::parts() } else { 1 };
        exec.workers.announce(&coming.spans[..coming.count], coming.strips, nodes);
    }
}

/// The weights of a coming fork, in the order in which its threads share them out.
#[derive(Default)]
struct Coming {
    spans: [Span; MOST_SPANS],
    count: usize,
    strips: usize,
}

impl Coming {
    fn add(&mut self, span: Span, rows: usize) {
        self.spans[self.count] = span;
        self.count += 1;
        self.strips = self.strips.saturating_add(rows.div_ceil(STRIP));
    }

    /// There are at most [`MOST_SPANS`] `ids`.
    fn add_experts(&mut self, weights: TensorRef, ids: TensorRef, exec: &Exec) -> Result<()> {
        // SAFETY: the operands of a node that the CPU computes lie in host memory, and no step is running.
        let ids = exec.read::<i32>(unsafe { RawView::of(ids.checked()?)?.readable() })?;
        let (mut sorted, bytes) = ([0; MOST_SPANS], weights.strides()[2]);
        let sorted = &mut sorted[..ids.len()];
        sorted.copy_from_slice(&ids);
        sorted.sort_unstable();
        for expert in sorted.chunk_by(i32::eq).filter_map(|same| usize::try_from(same[0]).ok()) {
            let start = weights.data().cast_const().wrapping_add(expert.wrapping_mul(bytes));
            self.add((start, bytes), weights.shape()[1]);
        }
        Ok(())
    }
}
