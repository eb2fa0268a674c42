//! Applies what follows a matrix product to each of its blocks, so that the product itself is never written.

use super::in_place::InPlace;
use super::privacy::{is_private, is_unseen, overlap};
use super::{computed_from, restored};
use crate::cpu::execute::is_model_weight;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul::{BAND_BYTES, Finish, Strips};
use crate::kernel::{Exec, Node, RawView};
use crate::ops::glu::Glu;
use crate::ops::{matmul, unary};
use crate::tensor::{Op, TensorRef};

pub struct FusedProduct {
    product: TensorRef,
    sequel: Sequel,
    result: TensorRef,
    pub end: usize,
}

enum Sequel {
    /// A bias or a residual is added, and then an activation works in place. At least one of them is there.
    Pointwise { addend: Option<TensorRef>, activation: Option<TensorRef> },
    /// The product is the gate of this other one, on the same inputs.
    Gate(TensorRef, Glu),
}

impl FusedProduct {
    pub fn find(graph: GraphRef, first: usize) -> Option<Self> {
        let (product, sequel) = (graph.node(first), Sequel::Pointwise { addend: None, activation: None });
        let mut fused =
            Self::with_operand(graph, first).unwrap_or(Self { product, sequel, result: product, end: first + 1 });
        if let Sequel::Pointwise { activation, .. } = &mut fused.sequel
            && let Some((last, node)) = computed_from(graph, fused.end).next()
            && unary::is_activation(node)
            && product.op() == Op::MulMat
            && matmul::takes_a_finish(product)
            && let Some(InPlace::Activation) = RawView::if_sound(fused.result).and_then(|view| InPlace::of(node, view))
        {
            (*activation, fused.end) = (Some(node), last + 1);
        }
        (fused.end > first + 1).then_some(fused)
    }

    fn with_operand(graph: GraphRef, first: usize) -> Option<Self> {
        let mut nodes = computed_from(graph, first);
        let (_, product) = nodes.next().filter(|&(_, product)| may_stay_unwritten(product))?;
        let (second, mut result) = nodes.next()?;
        let mut last = second;
        let (product, sequel) = if result.op() == product.op() {
            let pair = [product, result];
            (last, result) = nodes.next()?;
            let [gate, up] = [result.src(0)?, result.src(1)?];
            let fits = result.op() == Op::Glu && ([gate, up] == pair || [up, gate] == pair) && are_twins(gate, up);
            (fits && may_stay_unwritten(pair[1]) && !restored::is_needed(pair[1])).then_some(())?;
            is_private(graph, second, last).then_some(())?;
            (gate, Sequel::Gate(up, Glu::of(result).ok()?))
        } else {
            let [a, b] = [result.src(0)?, result.src(1)?];
            let addend = if a == product { b } else { (b == product).then_some(a)? };
            let fits = addend.shape()[0] == product.shape()[0] && addend.layout().repeats_to(product.shape());
            (fits && (product.op(), result.op()) == (Op::MulMat, Op::Add)).then_some(())?;
            (!Strips::holds(addend))
                .then_some((product, Sequel::Pointwise { addend: Some(addend), activation: None }))?
        };
        // A scheduler's callback may read the sources of the node that ends a graph.
        let fits = last + 1 < graph.n_nodes() && result.shape() == product.shape();
        let fuses = fits && is_private(graph, first, last) && !would_copy_inputs(product, result);
        fuses.then_some(Self { product, sequel, result, end: last + 1 })
    }

    pub fn run(&self, exec: &Exec) -> Result<()> {
        // SAFETY: as for a node that runs alone, which covers the operands of the nodes that are fused with it.
        let (node, output) = unsafe { Node::new(exec, self.product, RawView::of(self.result)?, 0) };
        match self.sequel {
            Sequel::Pointwise { addend, activation } => {
                // SAFETY: as above.
                let addend = addend.map(|addend| unsafe { node.source_of(addend.checked()?) }).transpose()?;
                unary::with_activation(activation, |activation| {
                    let finish = match activation {
                        Some(activation) => Finish::Activate(addend, activation),
                        None => addend.map_or(Finish::Plain, Finish::Add),
                    };
                    matmul::compute(&node, output, finish, exec)
                })
            }
            Sequel::Gate(up, glu) => {
                // SAFETY: as above.
                let weights = unsafe { node.weights_of(up.operand(0)?.checked()?)? };
                let combine = move |gate: &[f32], up: &[f32], output: &mut [f32]| glu.apply(gate, up, output);
                matmul::compute(&node, output, Finish::Gate(weights, &combine), exec)
            }
        }
    }
}

/// Whether no program can read the product.
fn may_stay_unwritten(product: TensorRef) -> bool {
    matmul::takes_a_finish(product) && product.dtype() == Type::F32 && is_unseen(product)
}

/// Whether the result lies on inputs that are too large to be packed at once.
fn would_copy_inputs(product: TensorRef, result: TensorRef) -> bool {
    product.src(0).zip(product.src(1)).is_some_and(|(weights, inputs)| {
        let packed_bytes = if weights.dtype().is_quantized() { 1 } else { size_of::<f32>() };
        inputs.elements() > BAND_BYTES / packed_bytes && overlap(inputs, result)
    })
}

/// Whether two products differ only in the values of their weights.
fn are_twins(a: TensorRef, b: TensorRef) -> bool {
    let essence = |product: TensorRef| {
        let weights =
            product.src(0).map(|weights| (weights.layout(), Strips::holds(weights), is_model_weight(weights)));
        (weights, product.src(1), product.src(2), product.shape(), product.params::<[i32; 4]>())
    };
    essence(a) == essence(b)
}
