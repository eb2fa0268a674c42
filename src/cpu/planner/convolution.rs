//! A convolution as the head of a fusion. One that a program has built from patches and their product runs without the
//! patches.

use super::fusion::{Head, Kernel};
use super::memory::Manner;
use super::privacy::may_stay_unwritten;
use super::tail::is_same;
use super::{computed_from, restored};
use crate::graph::GraphRef;
use crate::kernel::{Path, RawView, conv};
use crate::ops::conv::Convolution;
use crate::tensor::Op;

pub fn direct(graph: GraphRef, place: usize) -> Option<Head> {
    let convolution = Convolution::in_node(graph.node(place))?;
    let results = [(place, convolution.sums)];
    head(convolution, [place; 2], results)
}

/// The patches, their product, and perhaps the copy that puts the images last.
pub fn unfolded(graph: GraphRef, first: usize) -> Option<Head> {
    let mut nodes = computed_from(graph, first + 1);
    let ((second, product), patches) = (nodes.next()?, graph.node(first));
    let convolution = Convolution::in_product(patches, product).filter(|_| !restored::is_needed(product))?;
    may_stay_unwritten(graph, first, second).then_some(())?;
    Path::ConvolutionWithoutPatches.note();
    let sums = convolution.sums;
    let copy = nodes.next().filter(|&(_, copy)| copy.op() == Op::Cont).and_then(|(third, copy)| {
        let output = RawView::if_sound(copy)?.reshaped(sums.shape()).filter(|&output| conv::writes(output))?;
        (is_same(copy.src(0)?, sums) && may_stay_unwritten(graph, second, third)).then_some((third, output))
    });
    let results = [(first, RawView::if_sound(patches)?), (second, sums)];
    head(convolution, [second, first], results.into_iter().chain(copy))
}

/// `readers` are the places of the nodes that read the filters and the images.
fn head(
    convolution: Convolution,
    readers: [usize; 2],
    results: impl IntoIterator<Item = (usize, RawView)>,
) -> Option<Head> {
    let [filters, images] = [convolution.kernel, convolution.images].map(RawView::if_sound);
    let reads = [(readers[0], filters?, Manner::Freely), (readers[1], images?, Manner::AsFloats)];
    Some(Head::new(Kernel::Convolution(Box::new(convolution)), reads, results))
}
