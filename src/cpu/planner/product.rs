//! Applies what follows a matrix product to each of its blocks, so that the product itself is never written.

use super::computed_from;
use crate::backend::{Buffer, Usage};
use crate::cpu::execute::is_model_weight;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul::{Finish, Weights};
use crate::kernel::{Exec, View};
use crate::ops::glu::Glu;
use crate::ops::matmul;
use crate::tensor::{Op, TensorFlag, TensorRef};

pub struct FusedProduct {
    product: TensorRef,
    sequel: Sequel,
    result: TensorRef,
    pub end: usize,
}

enum Sequel {
    /// A bias or a residual is added.
    Add(TensorRef),
    /// The product is the gate of this other one, on the same inputs.
    Gate(TensorRef, Glu),
}

impl FusedProduct {
    pub fn find(graph: GraphRef, first: usize) -> Option<Self> {
        let mut nodes = computed_from(graph, first);
        let (_, product) = nodes.next().filter(|&(_, product)| may_stay_unwritten(graph, product))?;
        let (mut last, mut result) = nodes.next()?;
        let (product, sequel) = if result.op() == product.op() {
            let pair = [product, result];
            (last, result) = nodes.next()?;
            let [gate, up] = [result.src(0)?, result.src(1)?];
            let fits = result.op() == Op::Glu && ([gate, up] == pair || [up, gate] == pair) && are_twins(gate, up);
            (fits && may_stay_unwritten(graph, pair[1])).then_some(())?;
            (gate, Sequel::Gate(up, Glu::of(result).ok()?))
        } else {
            let [a, b] = [result.src(0)?, result.src(1)?];
            let addend = if a == product { b } else { (b == product).then_some(a)? };
            let fits = addend.shape()[0] == product.shape()[0] && addend.layout().repeats_to(product.shape());
            (fits && (product.op(), result.op()) == (Op::MulMat, Op::Add)).then_some(())?;
            (product, Sequel::Add(addend))
        };
        // A scheduler's callback may read the sources of the node that ends a graph.
        let fits = last + 1 < graph.n_nodes() && result.shape() == product.shape();
        fits.then_some(Self { product, sequel, result, end: last + 1 })
    }

    pub fn run(&self, exec: &Exec) -> Result<()> {
        let output = View::of(self.result)?;
        exec.begin(output);
        let multiply = |finish| matmul::compute(self.product, output, finish, exec);
        match self.sequel {
            Sequel::Add(addend) => multiply(Finish::Add(View::of(addend.checked()?)?)),
            Sequel::Gate(up, glu) => {
                let combine = move |gate: &[f32], up: &[f32], output: &mut [f32]| glu.apply(gate, up, output);
                matmul::compute(self.product, output, Finish::Gate(Weights::of(up.operand(0)?)?, &combine), exec)
            }
        }
    }
}

/// Whether no program can read the product, and one node does.
fn may_stay_unwritten(graph: GraphRef, product: TensorRef) -> bool {
    matmul::takes_a_finish(product)
        && product.dtype() == Type::F32
        && product.view_src().is_none()
        && !product.has(TensorFlag::Output)
        && Buffer::of(product).is_some_and(|buffer| buffer.usage() == Usage::Compute)
        && graph.use_count(product) == Some(1)
}

/// Whether two products differ only in the values of their weights.
fn are_twins(a: TensorRef, b: TensorRef) -> bool {
    let essence = |product: TensorRef| {
        let weights = product
            .src(0)
            .map(|weights| (weights.layout(), Weights::is_interleaved(weights), is_model_weight(weights)));
        (weights, product.src(1), product.src(2), product.shape(), product.params::<[i32; 4]>())
    };
    essence(a) == essence(b)
}
