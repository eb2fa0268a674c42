//! Convolutions.

use super::layer::{Layer, check_vectors, weight_and_bias};
use super::node::blame;
use super::op::Op;
use super::{DType, Sliding, Tensor, Window};
use crate::array::Span;
use crate::error::Result;

/// So few taps are copied one by one, in runs along the channels, which is faster than in runs along the taps.
const MOST_STACKED_TAPS: usize = 4;

/// # Convolutions
impl Tensor {
    /// Convolves `[batch, channels, height, width]` with a weight of `[outputs, channels / groups, height, width]`, and
    /// adds the bias if there is one. The number of groups follows from the shapes.
    pub fn conv2d(&self, layer: &impl Layer, window: Window) -> Result<Self> {
        self.conv(layer, &window.axes())
    }

    /// [`Self::conv2d`] for `[batch, channels, length]`, with a weight of `[outputs, channels / groups, length]`.
    pub fn conv1d(&self, layer: &impl Layer, window: Window) -> Result<Self> {
        self.conv(layer, &window.axes()[1..])
    }

    /// [`Self::conv2d`] along one, two or three axes, as many as `slidings` has.
    pub fn conv(&self, layer: &impl Layer, slidings: &[Sliding]) -> Result<Self> {
        let (weight, bias) = weight_and_bias("a convolution", layer)?;
        let convolve = || {
            self.check_axes(&weight, slidings)?;
            let (channels, outputs, inputs) = (self.shape()[1], weight.shape()[0], weight.shape()[1]);
            let groups = channels.checked_div(inputs).filter(|&groups| groups > 0 && groups * inputs == channels);
            let groups = groups.filter(|&groups| outputs.is_multiple_of(groups));
            let groups = groups
                .ok_or_else(|| error!("the weight's axis 1 must be the {channels} channels, or those of one group"))?;
            self.convolved(&weight, groups, slidings)
        };
        let result = convolve().map_err(|error| blame("convolution", &[self, &weight], error))?;
        check_vectors("convolution", &weight, weight.len(0)?, &[bias.as_ref()])?;
        result.scaled_and_shifted("convolution", 1, [None, bias.as_ref()])
    }

    /// The transpose of [`Self::conv`], with a weight of `[channels, outputs / groups, ...]`. The padding is cut off the result,
    /// so PyTorch's `output_padding` is taken from that of the end.
    pub fn conv_transpose(&self, layer: &impl Layer, slidings: &[Sliding], groups: usize) -> Result<Self> {
        let (weight, bias) = weight_and_bias("a convolution", layer)?;
        let convolve = || {
            self.check_axes(&weight, slidings)?;
            let fits = weight.shape()[0] == self.shape()[1]
                && groups > 0
                && self.shape()[1].is_multiple_of(groups)
                && weight.elements() > 0;
            ensure!(fits, "the weight's axis 0 must be the {} channels, which make {groups} groups", self.shape()[1]);
            self.spread(&weight, groups, slidings)
        };
        let result = convolve().map_err(|error| blame("transposed convolution", &[self, &weight], error))?;
        result.scaled_and_shifted("transposed convolution", 1, [None, bias.as_ref()])
    }

    fn check_axes(&self, weight: &Self, slidings: &[Sliding]) -> Result<()> {
        let axes = slidings.len() + 2;
        ensure!((3..=5).contains(&axes), "a window moves along one, two or three axes");
        ensure!([self.axes(), weight.axes()] == [axes; 2], "both must have {axes} axes");
        Ok(())
    }

    pub(super) fn convolved(&self, weight: &Self, groups: usize, slidings: &[Sliding]) -> Result<Self> {
        let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
        let mut shape = vec![self.shape()[0], outputs];
        for (axis, sliding) in (2..).zip(slidings) {
            shape.push(sliding.places(self.shape()[axis], weight.shape()[axis])?);
        }
        if let [only] = *slidings {
            return self
                .expand_dims(2)?
                .convolved(&weight.expand_dims(2)?, groups, &[Sliding::default(), only])?
                .with_shape(&shape);
        }
        let (slides, margins): (Vec<_>, Vec<_>) = slidings.iter().map(|sliding| sliding.split()).unzip();
        let images =
            if margins.iter().all(|margins| *margins == [0, 0]) { self.current() } else { self.pad(&margins, 0.0)? };
        let is_depthwise = groups > 1 && inputs == 1 && slides.len() == 2;
        let part = |images: &Self, weight: &Self| {
            let shape = [&shape[..1], &weight.shape()[..1], &shape[2..]].concat();
            Self::derive(Op::Conv { slides: slides.clone(), is_depthwise }, &[images, weight], DType::F32, shape)
        };
        let each = outputs / groups;
        if groups == 1 || outputs == 0 || is_depthwise && each == 1 {
            return part(&images, weight);
        }
        let parts: Result<Vec<_>> = match is_depthwise {
            true => (0..each)
                .map(|start| part(&images, &weight.along_span(0, Span { start, step: each as isize }, groups)?))
                .collect(),
            false => (0..groups)
                .map(|at| {
                    part(
                        &images.narrow(1, at * inputs..(at + 1) * inputs)?,
                        &weight.narrow(0, at * each..(at + 1) * each)?,
                    )
                })
                .collect(),
        };
        Self::stack(&parts?.iter().collect::<Vec<_>>(), if is_depthwise { 2 } else { 1 })?.with_shape(&shape)
    }

    /// A transposed convolution as an ordinary one. With a stride, each *phase* of the result, its positions of one remainder,
    /// meets only every stride-th tap, and so has filters of its own.
    pub(super) fn spread(&self, weight: &Self, groups: usize, slidings: &[Sliding]) -> Result<Self> {
        let (&[channels, each], taps) = weight.shape().split_first_chunk().expect("it has channels");
        let (outputs, count) = (groups * each, slidings.len());
        let regrouped =
            weight.with_shape(&[groups, channels / groups, each, taps.iter().product()])?.transpose(1, 2)?;
        let mut filters = regrouped.with_shape(&[&[outputs, channels / groups], taps].concat())?;
        let (mut split, mut inner, mut margins) = (vec![outputs, channels / groups], Vec::new(), Vec::new());
        for (axis, sliding) in (2..).zip(slidings) {
            let Sliding { stride, padding, dilation } = *sliding;
            let (reach, len) = (sliding.reach(filters.shape()[axis])?, self.shape()[axis]);
            let whole = len
                .checked_sub(1)
                .map(|last| (last * stride + reach) as isize)
                .filter(|whole| *whole > padding[0] + padding[1]);
            let whole = whole.ok_or_else(|| error!("the padding leaves nothing of axis {axis}"))?;
            if stride == 1 {
                split.extend([filters.shape()[axis], 1]);
                inner.push(Sliding { padding: padding.map(|padding| reach as isize - 1 - padding), ..*sliding });
                margins.push([0, 0]);
                continue;
            }
            let (rounds, mut spans, mut shape) =
                (reach.div_ceil(stride), vec![Span::WHOLE; count + 2], filters.shape().to_vec());
            (spans[axis].step, shape[axis]) = (dilation as isize, rounds * stride);
            filters = filters.unquantized()?;
            if filters.shape() != shape {
                filters = filters.zero()?.broadcast_to(&shape)?.pasted(spans, &filters)?;
            }
            split.extend([rounds, stride]);
            inner.push(Sliding::new(1, rounds - 1));
            margins.push([-padding[0], whole - padding[1] - ((len + rounds - 1) * stride) as isize]);
        }
        let [rounds, phases] = [2, 3].map(|first| (first..split.len()).step_by(2).collect::<Vec<_>>());
        let strides: Vec<_> = slidings.iter().map(|sliding| sliding.stride).collect();
        let (all, taps) = (outputs * strides.iter().product::<usize>(), rounds.iter().map(|&axis| split[axis]));
        let shape: Vec<_> = [all, channels / groups].into_iter().chain(taps).collect();
        let (filters, taps) = (filters.with_shape(&split)?, shape[2..].iter().product());
        let filters = if taps <= MOST_STACKED_TAPS {
            let planes = filters.in_order(&[&[0], &phases[..], &rounds, &[1]].concat())?.contiguous()?;
            let planes = planes.with_shape(&[all, taps, shape[1], 1])?;
            let reversed = (0..taps).rev().map(|tap| planes.narrow(1, tap..tap + 1)).collect::<Result<Vec<_>>>()?;
            Self::concatenate(&reversed.iter().collect::<Vec<_>>(), 3)?
        } else {
            let filters = filters.in_order(&[&[0], &phases[..], &[1], &rounds].concat())?;
            (0..count as isize).try_fold(filters, |filters, axis| filters.flip(-1 - axis))?.contiguous()?
        };
        let result = self.convolved(&filters.with_shape(&shape)?, groups, &inner)?;
        let (batch, places) = (self.shape()[0], &result.shape()[2..]);
        let order: Vec<_> = [0, 1].into_iter().chain((2..2 + count).flat_map(|axis| [axis + count, axis])).collect();
        let woven = result.with_shape(&[&[batch, outputs], &strides[..], places].concat())?.in_order(&order)?;
        let lengths = places.iter().zip(&strides).map(|(places, stride)| places * stride);
        woven.with_shape(&[batch, outputs].into_iter().chain(lengths).collect::<Vec<_>>())?.pad(&margins, 0.0)
    }
}
