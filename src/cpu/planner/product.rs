//! A matrix product as the head of a fusion: by itself, or as the gate of another on the same inputs.

use super::fusion::{Head, Kernel};
use super::memory::Manner;
use super::privacy::may_stay_unwritten;
use super::{computed_from, restored};
use crate::cpu::execute::is_model_weight;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul::{Gate, Operands, Strips, Weights};
use crate::kernel::{Epilogue, Exec, Path, RawView, View, ViewMut};
use crate::ops::glu::Glu;
use crate::ops::matmul;
use crate::tensor::{Op, TensorRef};

/// It reads the weights, the inputs, any ids, and then the weights that any gate is applied to.
pub struct Product {
    node: TensorRef,
    weights: Weights<()>,
    glu: Option<Glu>,
}

impl Product {
    pub fn single(graph: GraphRef, place: usize) -> Option<Head> {
        let node = graph.node(place);
        Self::head(node, place, None, [(place, RawView::if_sound(node)?)])
    }

    /// Two products, in either order, and the gated unit that reads them.
    pub fn gated(graph: GraphRef, first: usize) -> Option<Head> {
        let mut nodes = computed_from(graph, first);
        let [(_, a), (second, b)] = [nodes.next()?, nodes.next().filter(|(_, b)| b.op() == graph.node(first).op())?];
        let (last, unit) = nodes.next().filter(|(_, unit)| unit.op() == Op::Glu && unit.shape() == a.shape())?;
        let [gate, up] = [unit.src(0)?, unit.src(1)?];
        let fits = ([gate, up] == [a, b] || [up, gate] == [a, b]) && are_alike(gate, up) && !restored::is_needed(b);
        (fits && [first, second].iter().all(|&place| may_stay_unwritten(graph, place, last))).then_some(())?;
        let [a, b, result] = [a, b, unit].map(RawView::if_sound);
        let results = [(first, a?), (second, b?), (last, result.filter(|result| result.dtype().is_float())?)];
        Self::head(gate, second, Some((up, Glu::of(unit).ok()?)), results)
    }

    /// The last product is at `place`.
    fn head(
        node: TensorRef,
        place: usize,
        gated: Option<(TensorRef, Glu)>,
        results: impl IntoIterator<Item = (usize, RawView)>,
    ) -> Option<Head> {
        (matmul::takes_an_epilogue(node) && node.dtype() == Type::F32).then_some(())?;
        let weights_of = |product: TensorRef| Weights::of(product.src(0)?.checked().ok()?).ok();
        let weights = weights_of(node)?;
        let ids = if node.op() == Op::MulMatId { Some(RawView::if_sound(node.src(2)?)?) } else { None };
        let other = if let Some((up, _)) = gated { Some(*weights_of(up)?.stored()) } else { None };
        let reads = [*weights.stored(), RawView::if_sound(node.src(1)?)?].into_iter().chain(ids).chain(other);
        let product = Self { node, weights: weights.stored_in(()), glu: gated.map(|(_, glu)| glu) };
        Some(Head::new(Kernel::Product(product), reads.map(|view| (place, view, Manner::Freely)), results))
    }

    pub fn is_gated(&self) -> bool {
        self.glu.is_some()
    }

    pub fn run<'a>(
        &self,
        exec: &Exec,
        operand: &dyn Fn(usize) -> View<'a>,
        output: ViewMut,
        epilogue: Epilogue,
    ) -> Result<()> {
        Path::GatedProduct.note_if(self.is_gated());
        let ids = (self.node.op() == Op::MulMatId).then(|| operand(2));
        let combine =
            self.glu.map(|glu| move |gate: &[f32], up: &[f32], output: &mut [f32]| glu.apply(gate, up, output));
        let gate = combine
            .as_ref()
            .map(|combine| Gate { weights: self.weights.stored_in(operand(2 + usize::from(ids.is_some()))), combine });
        let operands = Operands { gate, epilogue, ..Operands::new(self.weights.stored_in(operand(0)), operand(1)) };
        matmul::compute(exec, self.node, operands, ids, output)
    }
}

/// Whether two products differ only in the values of their weights.
fn are_alike(a: TensorRef, b: TensorRef) -> bool {
    let essence = |product: TensorRef| {
        let weights = product.src(0).and_then(|weights| weights.checked().ok());
        let weights = weights.map(|weights| (weights.layout(), Strips::holds(weights), is_model_weight(weights)));
        (weights, product.src(1), product.src(2), product.layout(), product.params::<[i32; 4]>())
    };
    essence(a) == essence(b)
}
