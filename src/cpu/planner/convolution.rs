//! Runs a convolution together with the bias, the residual and the activation after it. One that a program has built
//! from patches and their product runs without the patches.

use super::in_place::{InPlace, is_same};
use super::privacy::{is_private, is_unseen};
use super::{computed_from, restored};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::conv::{self, Finish};
use crate::kernel::{Exec, Node, RawView};
use crate::ops::conv::Convolution;
use crate::ops::unary;
use crate::tensor::{Layout, Op, TensorRef};

/// Images of more bytes are not copied to scratch memory.
const MOST_COPIED: usize = 4 << 20;

pub struct FusedConvolution {
    convolution: Convolution,
    /// The last node so far, and where its elements lie, as `[places, filters, images]`.
    last: TensorRef,
    output: RawView,
    /// Where the images go, if they cannot be read where they lie and the patches have room for them.
    stage: Option<RawView>,
    bias: Option<RawView>,
    addend: Option<RawView>,
    activation: Option<TensorRef>,
    pub end: usize,
}

impl FusedConvolution {
    #[inline]
    pub fn may_start(tensor: TensorRef) -> bool {
        matches!(tensor.op(), Op::Conv2d | Op::Conv3d | Op::Conv2dDw | Op::Im2col | Op::Im2col3d)
    }

    pub fn find(graph: GraphRef, first: usize) -> Option<Self> {
        let mut fused = match graph.node(first).op() {
            Op::Im2col | Op::Im2col3d => Self::unfolded(graph, first)?,
            _ => Self::new(Convolution::in_node(graph.node(first))?, graph, first),
        };
        for (index, node) in computed_from(graph, fused.end) {
            if fused.absorb(node).is_none() {
                break;
            }
            (fused.last, fused.end) = (node, index + 1);
        }
        (fused.end > first + 1).then_some(fused)
    }

    fn new(convolution: Convolution, graph: GraphRef, index: usize) -> Self {
        let (last, output, end) = (graph.node(index), convolution.sums, index + 1);
        Self { convolution, last, output, stage: None, bias: None, addend: None, activation: None, end }
    }

    fn unfolded(graph: GraphRef, first: usize) -> Option<Self> {
        let mut nodes = computed_from(graph, first + 1);
        let ((second, product), patches) = (nodes.next()?, graph.node(first));
        let convolution = Convolution::in_product(patches, product).filter(|_| !restored::is_needed(product))?;
        (is_unseen(patches) && is_private(graph, first, second)).then_some(())?;
        let mut fused = Self::new(convolution, graph, second);
        if let Some((third, copy)) = nodes.next().filter(|&(_, copy)| copy.op() == Op::Cont)
            && let Some(output) = RawView::if_sound(copy).and_then(|view| view.reshaped(fused.output.shape()))
            && conv::writes(output)
            && copy.src(0).is_some_and(|source| is_same(source, fused.output))
            && is_unseen(product)
            && is_private(graph, second, third)
        {
            (fused.last, fused.output, fused.end) = (copy, output, third + 1);
        }
        let images = RawView::if_sound(fused.convolution.images)?;
        let floats = Layout::contiguous(Type::F32, images.shape()).ok()?;
        if *images.layout() != floats || images.overlaps(&fused.output) {
            let taken = [fused.output, images, RawView::if_sound(fused.convolution.kernel)?];
            fused.stage = room_in(RawView::if_sound(patches)?, floats, &taken);
            (fused.stage.is_some() || floats.span() <= MOST_COPIED).then_some(())?;
        }
        Some(fused)
    }

    fn absorb(&mut self, node: TensorRef) -> Option<()> {
        match InPlace::of(node, self.output).filter(|_| self.activation.is_none())? {
            InPlace::Activation => self.activation = Some(node),
            InPlace::Add(other) if self.addend.is_some() || self.stage.is_some_and(|stage| other.overlaps(&stage)) => {
                return None;
            }
            InPlace::Add(other) if self.bias.is_none() && Finish::takes_as_bias(other) => self.bias = Some(other),
            InPlace::Add(other) if Finish::takes_as_addend(other) => self.addend = Some(other),
            _ => return None,
        }
        Some(())
    }

    pub fn run(&self, exec: &Exec) -> Result<()> {
        let convolution = &self.convolution;
        if let Some(stage) = self.stage {
            // SAFETY: as for a node that runs alone. The stage lies in the patches, which nothing else uses.
            unsafe {
                let (node, stage) = Node::new(exec, self.last, stage, 0);
                exec.copy(node.source_of(convolution.images)?, stage)?;
            }
        }
        // SAFETY: as for a node that runs alone, which covers the operands of the nodes that are fused with it. The stage,
        // the bias and the addend lie apart from the output.
        unsafe {
            let (node, output) = Node::new(exec, self.last, self.output, 0);
            let images = self.stage.map_or(node.source_of(convolution.images)?, |stage| stage.readable().into());
            let (kernel, planes) = (node.source_of(convolution.kernel)?, exec.read::<f32>(images)?);
            let [bias, addend] = [self.bias, self.addend].map(|view| view.map(|view| view.readable()));
            unary::with_activation(self.activation, |activation| {
                convolution.run(exec, kernel, &planes, output, &Finish { bias, addend, activation })
            })
        }
    }
}

/// A part of `room` with this layout that meets none of the `taken` views.
fn room_in(room: RawView, layout: Layout, taken: &[RawView]) -> Option<RawView> {
    let start = room.addresses().start;
    let places = taken.iter().map(|view| view.addresses().end).chain([start]).filter(|&place| place >= start);
    let mut parts = places.filter_map(|place| room.window(layout, place.next_multiple_of(64) - start).ok());
    parts.find(|part| !taken.iter().any(|view| view.overlaps(part)))
}
