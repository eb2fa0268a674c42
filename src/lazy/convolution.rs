//! Convolution and pooling.

use super::nn::{check_vectors, layer};
use super::node::blame;
use super::{Index, Tensor, Weights};
use crate::error::Result;
use crate::layers::{floats, scale_and_shift, shaped};
use crate::ops::conv::{conv_2d_direct, conv_2d_dw_direct};
use crate::ops::legal;
use crate::ops::pool::{Pooling, pool_2d};
use crate::ops::sliding::Slide;

/// How a convolution or a pooling moves, along the height and then the width. Signals use only the second number.
///
/// C: struct ggml_rs_window in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The distance from one place to the next.
    pub stride: [usize; 2],
    /// What is added at both ends.
    pub padding: [usize; 2],
    /// The distance between the elements that the window covers.
    pub dilation: [usize; 2],
}

impl Default for Window {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

impl Window {
    /// The same along both axes, without dilation.
    pub fn new(stride: usize, padding: usize) -> Self {
        Self { stride: [stride; 2], padding: [padding; 2], dilation: [1; 2] }
    }

    /// The steps in ggml's order, and the height and width of the result.
    fn over(self, image: &[usize], taps: &[usize]) -> Result<([Slide; 2], [usize; 2])> {
        let along = |axis: usize| {
            let numbers = [self.stride[axis], self.padding[axis], self.dilation[axis], taps[axis]];
            let [Ok(stride @ 1..), Ok(padding), Ok(dilation @ 1..), Ok(1..)] = numbers.map(i32::try_from) else {
                bail!("a window's size, stride and dilation must be at least 1, and they and its padding below 2^31");
            };
            let reach = self.dilation[axis] * (taps[axis] - 1) + 1;
            let room = (image[axis] + 2 * self.padding[axis]).checked_sub(reach);
            let room = room.ok_or_else(|| error!("a window that spans {reach} does not fit in {}", image[axis]))?;
            Ok((Slide::new(stride, padding, dilation), room / self.stride[axis] + 1))
        };
        let ((down, height), (across, width)) = (along(0)?, along(1)?);
        Ok(([across, down], [height, width]))
    }
}

/// # Convolution and pooling
impl Tensor {
    /// Convolves `[batch, channels, height, width]` with a weight of `[outputs, channels / groups, height, width]`, and
    /// adds the bias if there is one. The number of groups follows from the shapes.
    pub fn conv2d(&self, weights: &Weights, window: Window) -> Result<Self> {
        self.conv2d_with(&weights.get("weight")?, weights.find("bias"), window)
    }

    /// [`Self::conv2d`] for `[batch, channels, length]`, with a weight of `[outputs, channels / groups, length]`.
    pub fn conv1d(&self, weights: &Weights, window: Window) -> Result<Self> {
        self.conv1d_with(&weights.get("weight")?, weights.find("bias"), window)
    }

    pub(crate) fn conv1d_with(&self, weight: &Self, bias: Option<&Self>, mut window: Window) -> Result<Self> {
        if [self.axes(), weight.axes()] != [3, 3] {
            return Err(blame("conv1d", &[self, weight], error!("both must have three axes")));
        }
        (window.stride[0], window.padding[0], window.dilation[0]) = (1, 0, 1);
        let flat = |each: &Self| each.slice((.., .., Index::NewAxis));
        flat(self)?.conv2d_with(&flat(weight)?, bias, window)?.slice((.., .., 0))
    }

    pub(crate) fn conv2d_with(&self, weight: &Self, bias: Option<&Self>, window: Window) -> Result<Self> {
        let refusal = |error| blame("convolution", &[self, weight], error);
        let (&[batch, channels, _, _], &[outputs, inputs, _, _]) = (self.shape(), weight.shape()) else {
            return Err(refusal(error!("both must have four axes")));
        };
        let groups = channels.checked_div(inputs).filter(|&groups| groups > 0 && groups * inputs == channels);
        let Some(groups) = groups.filter(|&groups| outputs.is_multiple_of(groups)) else {
            return Err(refusal(error!("the weight's axis 1 must be the {channels} channels, or those of one group")));
        };
        check_vectors("convolution", weight, 0, &[bias])?;
        let (steps, [height, width]) = window.over(&self.shape()[2..], &weight.shape()[2..]).map_err(refusal)?;

        let is_depthwise = groups > 1 && groups == outputs && inputs == 1;
        if groups > 1 && !is_depthwise {
            let group = |index: usize| {
                let own = |len: usize| index * len / groups..(index + 1) * len / groups;
                let bias = bias.map(|bias| bias.slice(own(outputs))).transpose()?;
                self.slice((.., own(channels)))?.conv2d_with(&weight.slice(own(outputs))?, bias.as_ref(), window)
            };
            let parts = (0..groups).map(group).collect::<Result<Vec<_>>>()?;
            return Self::concatenate(&parts.iter().collect::<Vec<_>>(), 1);
        }
        let shape = [batch, outputs, height, width];
        layer("convolution", [self, weight], [bias, None], &shape, move |ctx, [x, weight], [bias, _]| {
            let weight = if weight.dtype().is_float() { weight } else { floats(ctx, weight)? };
            let convolve = if is_depthwise { conv_2d_dw_direct } else { conv_2d_direct };
            let result =
                convolve(ctx, legal::contiguous(ctx, weight)?, legal::contiguous(ctx, floats(ctx, x)?)?, steps)?;
            scale_and_shift(ctx, result, 2, None, bias)
        })
    }

    /// The largest element in each window of `[height, width]` over the last two axes. The padding never wins.
    pub fn max_pool2d(&self, size: [usize; 2], window: Window) -> Result<Self> {
        self.pool(Pooling::Max, size, window)
    }

    /// The mean of each window of `[height, width]` over the last two axes. The padding counts as zeros.
    pub fn avg_pool2d(&self, size: [usize; 2], window: Window) -> Result<Self> {
        self.pool(Pooling::Avg, size, window)
    }

    pub(crate) fn pool(&self, kind: Pooling, size: [usize; 2], window: Window) -> Result<Self> {
        let refusal = |error| blame("pooling", &[self], error);
        let (outer, image) = self.shape().split_at(self.axis(-2)?);
        if window.dilation != [1; 2] || (0..2).any(|axis| window.padding[axis] > size[axis] / 2) {
            return Err(refusal(error!("it takes no dilation, and a padding of at most half the window")));
        }
        let (steps, pooled) = window.over(image, &size).map_err(refusal)?;
        self.map("pooling", &[outer, &pooled].concat(), move |ctx, x| {
            let [width, height, n2, n3] = x.shape();
            let planes = shaped(ctx, legal::contiguous(ctx, floats(ctx, x)?)?, [width, height, n2 * n3, 1])?;
            let (strides, pads) = (steps.map(|step| step.stride), steps.map(|step| step.pad as f32));
            pool_2d(ctx, planes, kind, [size[1] as i32, size[0] as i32], strides, pads)
        })
    }
}
