//! What runs at once: one node, or several.

use std::ops::Range;

use super::chain::Chain;
use super::fusion::Fusion;
use super::memory::Memory;
use super::siblings::Siblings;
use super::witness::Witness;
use super::{blame, run_alone};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::{Exec, Node, Path, RawView, View};
use crate::tensor::Op;

pub struct Step {
    /// Places in the graph. The first and the last are of computed nodes.
    pub nodes: Range<usize>,
    is_product: bool,
    work: Work,
}

pub enum Work {
    /// Reads the node's sources and writes its result, as they are when it runs. [`Node`] guards their overlap.
    Alone,
    /// A product that the first of its siblings has computed.
    Early,
    Fused(Box<Planned>),
}

pub struct Planned {
    what: Fused,
    memory: Memory,
    /// Only in a plan whose graph may change before the step runs.
    witness: Option<Witness>,
}

pub enum Fused {
    Chain(Chain),
    Fusion(Fusion),
    Siblings(Siblings),
}

impl Step {
    #[inline]
    pub fn alone(place: usize) -> Self {
        Self { nodes: place..place + 1, is_product: false, work: Work::Alone }
    }

    pub(super) fn product(place: usize, work: Work) -> Self {
        Self { nodes: place..place + 1, is_product: true, work }
    }

    pub(super) fn fused(nodes: Range<usize>, is_product: bool, what: Fused, memory: Memory) -> Self {
        Self { nodes, is_product, work: Work::Fused(Box::new(Planned { what, memory, witness: None })) }
    }

    /// The step that starts with the computed node at `place`, if that is a product or is fused with others.
    #[inline]
    pub(super) fn find(graph: GraphRef, place: usize, fuses: bool) -> Option<Self> {
        let node = graph.node(place);
        let is_product = matches!(node.op(), Op::MulMat | Op::MulMatId);
        let found = match fuses {
            true if Chain::may_start(node) => {
                Chain::find(graph, place).map(|(chain, memory)| (Fused::Chain(chain), memory))
            }
            true => Fusion::find(graph, place).map(|(fusion, memory)| (Fused::Fusion(fusion), memory)),
            false => None,
        };
        let Some((what, memory)) = found else { return is_product.then(|| Self::product(place, Work::Alone)) };
        let last = memory.accesses().writes.last()?.node;
        Some(Self::fused(place..last + 1, is_product, what, memory))
    }

    fn planned(&self) -> Option<&Planned> {
        if let Work::Fused(planned) = &self.work { Some(planned) } else { None }
    }

    /// Whether the first node is a matrix product.
    pub fn is_product(&self) -> bool {
        self.is_product
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.work, Work::Alone)
    }

    pub fn is_early(&self) -> bool {
        matches!(self.work, Work::Early)
    }

    pub(super) fn is_gated(&self) -> bool {
        matches!(self.planned(), Some(Planned { what: Fused::Fusion(fusion), .. }) if fusion.is_gated())
    }

    /// The places of the later products that the step computes early.
    pub fn later_siblings(&self) -> impl Iterator<Item = usize> {
        let siblings =
            if let Some(Planned { what: Fused::Siblings(all), .. }) = self.planned() { Some(all) } else { None };
        siblings.into_iter().flat_map(|siblings| siblings.places().skip(1))
    }

    /// Whether the result of the step's node at `place` reaches memory.
    pub fn writes(&self, place: usize) -> bool {
        let writes = self.planned().map_or(&[][..], |planned| &planned.memory.accesses().writes);
        writes.iter().all(|write| write.node != place || write.is_made)
    }

    /// Notes what the step was planned from.
    pub(super) fn take_witness(&mut self, graph: GraphRef) {
        let witness = self.planned().map(|_| Witness::of(graph, self.nodes.clone(), self.later_siblings()));
        if let Work::Fused(planned) = &mut self.work {
            planned.witness = witness;
        }
    }

    /// Whether the graph still is what the step was planned from.
    #[inline]
    pub(super) fn holds_in(&self, graph: GraphRef) -> bool {
        let witness = self.planned().and_then(|planned| planned.witness.as_ref());
        witness.is_none_or(|witness| witness.holds_in(graph, self.nodes.clone(), self.later_siblings()))
    }

    /// The step must hold in `graph`.
    #[inline]
    pub fn run(&self, graph: GraphRef, exec: &Exec) -> Result<()> {
        let first = graph.node(self.nodes.start);
        let outcome = match &self.work {
            Work::Alone => run_alone(first, exec),
            Work::Early => self.run_early(graph, exec),
            Work::Fused(planned) => match &planned.what {
                Fused::Chain(chain) => return chain.run(exec),
                // Results that are computed early would be dropped again.
                Fused::Siblings(_) if !exec.caches.are_lasting() => run_alone(first, exec),
                Fused::Siblings(siblings) => {
                    // SAFETY: as for a node that runs alone, which covers the operands of the nodes that join it.
                    let opened = unsafe { planned.memory.open(exec, first) };
                    opened.and_then(|(operands, output)| siblings.run(exec, &operands, output))
                }
                Fused::Fusion(fusion) => {
                    // SAFETY: as above.
                    let opened = unsafe { planned.memory.open(exec, first) };
                    opened.and_then(|(operands, output)| fusion.run(exec, &operands, output))
                }
            },
        };
        outcome.map_err(|error| blame(first, error))
    }

    fn run_early(&self, graph: GraphRef, exec: &Exec) -> Result<()> {
        let product = graph.node(self.nodes.start);
        let Some(early) = exec.caches.take_early(product) else {
            Path::LostEarlyResult.note();
            return run_alone(product, exec);
        };
        Path::EarlyResult.note();
        // SAFETY: as for a node that runs alone.
        let (_, output) = unsafe { Node::new(exec, product, RawView::of(product)?, 0) };
        exec.copy(View::over(&early.values, product.shape()), output)
    }
}
