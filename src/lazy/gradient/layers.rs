//! The rules of products, convolutions, norms, attention and the loss.

use super::Step;
use crate::array::Span;
use crate::array::attention::AttentionGradient;
use crate::error::Result;
use crate::layers::Reduction;
use crate::lazy::op::{Op, Scores};
use crate::lazy::{DType, Sliding, Tensor};
use crate::ops::sliding::Slide;
use crate::simd::vector::LANES;

/// F32 whose rows are whole vectors.
fn in_vectors(x: &Tensor) -> Result<Tensor> {
    let len = x.len(-1)?;
    x.astype(DType::F32)?.pad(&[[0, (len.next_multiple_of(LANES) - len) as isize]], 0.0)
}

/// Sums over the images and places, for each tap, the padded images times the gradient of the result.
fn filter_gradient(images: &Tensor, slope: &Tensor, slides: &[Slide], filters: &[usize]) -> Result<Tensor> {
    /// The filters of a small layer are too few for the threads to share, so they also share the images.
    const SHARED_ELEMENTS: usize = 1 << 18;
    let slope = in_vectors(&slope.in_order(&[0].into_iter().chain(2..slope.axes()).chain([1]).collect::<Vec<_>>())?)?;
    let (taps, columns) = (filters[1..].iter().product::<usize>(), slope.len(-1)?);
    let groups = (SHARED_ELEMENTS / (taps * columns)).clamp(1, 16).min(images.len(0)?);
    let op = Op::FilterGradient { slides: slides.to_vec(), taps: filters[2..].to_vec() };
    let parts = Tensor::derive(op, &[images, &slope], DType::F32, vec![groups, taps, columns])?;
    parts.sum(0)?.narrow(1, 0..filters[0])?.transpose(0, 1)?.with_shape(filters)
}

fn depthwise_gradient(images: &Tensor, slope: &Tensor, slides: &[Slide], filters: &[usize]) -> Result<Tensor> {
    let span = |axis: usize, tap: usize| Span {
        start: tap * slides[axis].dilation as usize,
        step: slides[axis].stride as isize,
    };
    let under = |tap: usize| {
        images.spanned(
            vec![Span::WHOLE, Span::WHOLE, span(0, tap / filters[3]), span(1, tap % filters[3])],
            slope.shape().to_vec(),
        )
    };
    let sums =
        (0..filters[2] * filters[3]).map(|tap| (under(tap)? * slope)?.sum([0, 2, 3])).collect::<Result<Vec<_>>>()?;
    Tensor::stack(&sums.iter().collect::<Vec<_>>(), 1)?.with_shape(filters)
}

impl Step<'_> {
    pub(super) fn matmul(&mut self) -> Result<()> {
        let Self { sources: [a, b], slope, .. } = *self else { unreachable!("it has two sources") };
        // A quantized operand would have the gradient rounded to 8 bits.
        let exact = if b.dtype().is_quantized() { b.astype(DType::F32)? } else { b.clone() };
        self.give(0, || slope.product(&exact.transpose(-1, -2)?))?;
        self.give(1, || {
            let rows = |each: &Tensor| match b.axes() {
                2 => each.with_shape(&[each.shape()[..each.axes() - 1].iter().product(), each.len(-1)?]),
                _ => Ok(each.clone()),
            };
            let (a, slope) = (rows(a)?.astype(DType::F32)?, rows(slope)?);
            // A transposed weight gets its gradient in the order in which it is stored.
            if b.0.stays_a_view {
                slope.transpose(-1, -2)?.product(&a)?.transpose(-1, -2)
            } else {
                a.transpose(-1, -2)?.product(&slope)
            }
        })
    }

    pub(super) fn experts(&mut self) -> Result<()> {
        let Self { sources: [weights, x, ids], slope, .. } = *self else { unreachable!("it has three sources") };
        let (&[count, outputs, inputs], &[tokens, used]) = (weights.shape(), ids.shape()) else {
            unreachable!("they were reshaped")
        };
        self.give(0, || {
            let rows = in_vectors(&x.broadcast_to(&[tokens, used, inputs])?)?;
            let shape = vec![count, outputs, rows.len(-1)?];
            Tensor::derive(Op::ExpertGradient, &[slope, &rows, ids], DType::F32, shape)?.narrow(2, 0..inputs)
        })?;
        self.give(1, || {
            Tensor::derive(
                Op::Experts,
                &[&weights.transpose(1, 2)?, slope, ids],
                DType::F32,
                vec![tokens, used, inputs],
            )
        })
    }

    pub(super) fn conv(&mut self, slides: &[Slide], is_depthwise: bool) -> Result<()> {
        let Self { sources: [x, filters], slope, .. } = *self else { unreachable!("it has two sources") };
        let mut slidings: Vec<_> = slides.iter().copied().map(Sliding::of).collect();
        let margins: Vec<_> = slidings.iter().map(|sliding| sliding.padding).collect();
        self.give(1, || {
            let images = x.astype(DType::F32)?.pad(&margins, 0.0)?;
            (if is_depthwise { depthwise_gradient } else { filter_gradient })(&images, slope, slides, filters.shape())
        })?;
        self.give(0, || {
            // With a stride, the last elements may lie under no window.
            for (axis, sliding) in (2..).zip(&mut slidings) {
                let covered = (slope.shape()[axis] - 1) * sliding.stride + sliding.reach(filters.shape()[axis])?;
                sliding.padding[1] = covered as isize - sliding.padding[0] - x.shape()[axis] as isize;
            }
            slope.spread(filters, if is_depthwise { x.shape()[1] } else { 1 }, &slidings)
        })
    }

    pub(super) fn norm(&mut self, centres: bool, eps: f32) -> Result<()> {
        let (x, is_reduced) = (&self.sources[0], self.sources[0].marked(Some(&[-1]))?);
        let spread = if centres {
            x.reduced(Reduction::Var, &is_reduced)?
        } else {
            x.square()?.reduced(Reduction::Mean, &is_reduced)?
        };
        self.standardized(0, &is_reduced, &(1.0 / (spread + eps)?.sqrt()?)?, centres)
    }

    /// The result is a source, perhaps less its mean, times `factor`, which brings its mean square to 1.
    pub(super) fn standardized(
        &mut self,
        source: usize,
        is_reduced: &[bool],
        factor: &Tensor,
        centres: bool,
    ) -> Result<()> {
        let Self { result: y, slope, .. } = *self;
        self.give(source, || {
            let along = (slope * y)?.reduced(Reduction::Mean, is_reduced)?;
            let centred = if centres { (slope - slope.reduced(Reduction::Mean, is_reduced))? } else { slope.clone() };
            (centred - y * along)?.mul_or_zero(factor)
        })
    }

    pub(super) fn cross_entropy(&mut self) -> Result<()> {
        let [_, logits, labels, peaks, log_sums] = self.sources else { unreachable!("it has five sources") };
        self.chain(1, || {
            // Floats are compared much faster.
            let dtype = if logits.len(-1)? <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::I32 };
            let is_label = Tensor::arange(0..logits.len(-1)?)?.astype(dtype)?.equal(labels.astype(dtype))?;
            ((logits - peaks) - log_sums)?.exp()? - is_label
        })
    }

    pub(super) fn attention(&mut self, scores: Scores) -> Result<()> {
        let Self { sources, slope, .. } = *self;
        let (queries, values) = (sources[0].shape(), sources[2].shape());
        let trained_terms = (3..sources.len()).filter(|&source| self.wanted[source]);
        let score_rows = trained_terms.map(|source| sources[source].shape()[2]).max().unwrap_or(0);
        if values[2] == 0 {
            return (0..sources.len())
                .try_for_each(|source| self.give(source, || Tensor::zeros(sources[source].shape())));
        }
        let (sections, slope) = (AttentionGradient::sections(queries, values, score_rows), slope.transpose(1, 2)?);
        let shape = vec![queries[0], values[1], sections.iter().map(|[rows, len]| rows * len).sum()];
        let operands: Vec<_> = sources.iter().chain([&slope]).collect();
        let all = Tensor::derive(Op::AttentionGradient(scores, score_rows), &operands, DType::F32, shape)?;
        (0..sources.len()).try_for_each(|source| {
            let whole = if source < 3 {
                sources[source].shape().to_vec()
            } else {
                vec![queries[0], queries[1], score_rows, values[2]]
            };
            let (start, [rows, len]) =
                (sections[..source.min(3)].iter().map(|[rows, len]| rows * len).sum(), sections[source.min(3)]);
            self.give(source, || {
                all.narrow(2, start..start + rows * len)?
                    .with_shape(&[&whole[..3], &[len]].concat())?
                    .narrow(3, 0..whole[3])
            })
        })
    }
}
