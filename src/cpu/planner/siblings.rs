//! Joins small products that share their inputs, such as a layer's queries, keys and values, to run them in one fork.
//!
//! The later ones go to scratch memory and are copied in their turn. If anything writes their operands before that, the
//! caches drop the result, and the product runs alone. So it does not matter what lies between them.

use super::memory::{Accesses, Manner, Memory, Read, Write};
use super::restored;
use super::step::{Fused, Step, Work};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::matmul::{self, Weights};
use crate::kernel::{Dense, Exec, Path, RawView, ViewMut};
use crate::ops;
use crate::tensor::{Op, TensorRef};

/// With more columns, each product is worth a fork of its own.
const MOST_COLUMNS: usize = 4;
/// Copying a larger result would take longer than a fork.
const MOST_COPIED: usize = 8192;
const MOST_SIBLINGS: usize = 4;
const SEARCHED_NODES: usize = 96;

/// It reads the inputs, and then the weights of each product.
pub struct Siblings {
    /// In the order of the graph, with their places.
    products: Vec<(usize, TensorRef, Weights<()>)>,
}

/// Turns steps into siblings, which give up their tails. A product is better fused with a gate.
pub fn join(graph: GraphRef, steps: &mut [Step]) {
    let inputs_of = |step: &Step| {
        let (node, is_free) = (graph.node(step.nodes.start), step.is_product() && !step.is_early() && !step.is_gated());
        node.src(1).filter(|_| is_free && node.op() == Op::MulMat)
    };
    for first in 0..steps.len() {
        let (start, inputs) = (steps[first].nodes.start, inputs_of(&steps[first]));
        if inputs.is_none_or(|inputs| inputs.shape()[1..].iter().product::<usize>() > MOST_COLUMNS) {
            continue;
        }
        let product = |index: usize| graph.node(steps[index].nodes.start);
        let near = (first + 1..steps.len()).take_while(|&index| steps[index].nodes.start <= start + SEARCHED_NODES);
        let is_small = |&index: &usize| product(index).elements() <= MOST_COPIED && can_join(product(index));
        let later = near.filter(|&index| product(index).src(1) == inputs && inputs_of(&steps[index]).is_some());
        let later: Vec<_> = later.filter(is_small).take(MOST_SIBLINGS - 1).collect();
        if later.is_empty() || !can_join(product(first)) {
            continue;
        }
        let places = [first].into_iter().chain(later.iter().copied()).map(|index| steps[index].nodes.start);
        let Some((siblings, memory)) = Siblings::of(graph, places) else { continue };
        steps[first] = Step::fused(start..start + 1, true, Fused::Siblings(siblings), memory);
        for index in later {
            steps[index] = Step::product(steps[index].nodes.start, Work::Early);
        }
    }
}

fn can_join(product: TensorRef) -> bool {
    ops::matmul::is_plain_quantized(product)
        && product.src(0).is_some_and(|weights| weights.base().op() == Op::None)
        && !restored::is_needed(product)
}

impl Siblings {
    fn of(graph: GraphRef, places: impl Iterator<Item = usize>) -> Option<(Self, Memory)> {
        let (mut products, mut views) = (Vec::with_capacity(MOST_SIBLINGS), Vec::with_capacity(MOST_SIBLINGS));
        for place in places {
            let weights = Weights::of(graph.node(place).src(0)?).ok()?;
            products.push((place, graph.node(place), weights.stored_in(())));
            views.push(*weights.stored());
        }
        let (node, first, _) = products[0];
        let views = [RawView::if_sound(first.src(1)?)?].into_iter().chain(views);
        let reads = views.map(|view| Read { view, node, manner: Manner::Apart }).collect();
        let writes = vec![Write { view: RawView::if_sound(first)?, node, is_made: true }];
        Some((Self { products }, Accesses { reads, writes, slabs: None }.resolve()?))
    }

    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.products.iter().map(|&(place, ..)| place)
    }

    /// Computes the first product, and the others early. Takes what [`Memory::open`] gives.
    pub fn run(&self, exec: &Exec, operands: &[Option<Dense>], output: ViewMut) -> Result<()> {
        Path::Siblings.note();
        let mut views = operands.iter().flatten().map(Dense::view);
        let inputs = views.next().expect("the inputs come first");
        let products =
            self.products.iter().zip(views).map(|(&(_, node, weights), view)| (node, weights.stored_in(view)));
        matmul::multiply_early(exec, inputs, &products.collect::<Vec<_>>(), output)
    }
}
