//! Runs a group normalization together with the scale, the bias and the activation after it.

use super::computed_from;
use super::in_place::InPlace;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::{Activation, Exec, Node, RawView, Source};
use crate::ops::{norm, unary};
use crate::tensor::TensorRef;

pub struct FusedGroupNorm {
    norm: TensorRef,
    /// Each has one value for each plane.
    scale: Option<RawView>,
    bias: Option<RawView>,
    activation: Option<TensorRef>,
    pub end: usize,
}

impl FusedGroupNorm {
    pub fn find(graph: GraphRef, first: usize) -> Option<Self> {
        let norm = graph.node(first);
        let (result, input) = (RawView::if_sound(norm)?, RawView::if_sound(norm.src(0)?)?);
        let is_plain = |view: RawView| view.dtype() == Type::F32 && view.layout().is_contiguous();
        (is_plain(result) && is_plain(input) && !input.overlaps(&result)).then_some(())?;
        let by_planes = |other: RawView| {
            let is_constant = (0..2).all(|dim| other.shape()[dim] == 1 || other.layout().strides[dim] == 0);
            (is_constant && other.dtype().is_float()).then(|| other.narrowed(0, 0..1).narrowed(1, 0..1))
        };
        let mut fused = Self { norm, scale: None, bias: None, activation: None, end: first + 1 };
        for (index, node) in computed_from(graph, first + 1) {
            match (InPlace::of(node, result).filter(|_| fused.activation.is_none()), fused.scale, fused.bias) {
                (Some(InPlace::Mul(other)), None, None) if by_planes(other).is_some() => fused.scale = by_planes(other),
                (Some(InPlace::Add(other)), _, None) if by_planes(other).is_some() => fused.bias = by_planes(other),
                (Some(InPlace::Activation), ..) => fused.activation = Some(node),
                _ => break,
            }
            fused.end = index + 1;
        }
        (fused.end > first + 1).then_some(fused)
    }

    pub fn run(&self, exec: &Exec) -> Result<()> {
        // SAFETY: as for a node that runs alone, which covers the operands of the nodes that are fused with it.
        let (node, output) = unsafe { Node::new(exec, self.norm, RawView::of(self.norm)?, 0) };
        // SAFETY: they lie apart from the output.
        let read = |view: Option<RawView>| view.map(|view| exec.read::<f32>(Source::from(unsafe { view.readable() })));
        let (scale, bias) = (read(self.scale).transpose()?, read(self.bias).transpose()?);
        let (scale, bias, plane_len) = (scale.as_deref(), bias.as_deref(), output.shape()[0] * output.shape()[1]);
        unary::with_activation(self.activation, |activation: Option<Activation>| {
            norm::groups::run_then(&node, output, exec, &|first, values| {
                let (head, rest) = values.split_at_mut(values.len().min(plane_len - first % plane_len));
                for (plane, part) in (first / plane_len..).zip([head].into_iter().chain(rest.chunks_mut(plane_len))) {
                    // Only a negative zero changes no sum.
                    let (scale, bias) = (scale.map_or(1.0, |all| all[plane]), bias.map_or(-0.0, |all| all[plane]));
                    vectorized!(part.iter_mut().for_each(|x| *x = *x * scale + bias));
                }
                activation.inspect(|activation| activation.apply(values));
            })
        })
    }
}
