//! Matrix products and convolutions, and the gradients of their weights.

use super::place::{Place, Tail};
use super::{Job, Lowered, Lowering};
use crate::array::product_gradients::{ExpertGradient, FilterGradient};
use crate::array::{Axis, DType, Geometry};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::conv::{conv_2d_direct, conv_2d_dw_direct, conv_3d_direct};
use crate::ops::sliding::Slide;
use crate::ops::{self, legal, matmul, view};
use crate::sys::memory::try_collect;
use crate::tensor::{Op, TensorRef};

/// The last two axes change places.
fn transposed(place: &Place) -> Place {
    let mut geometry = place.geometry.clone();
    let last = geometry.axes.len() - 1;
    geometry.axes.swap(last - 1, last);
    place.with(geometry)
}

impl Lowering {
    /// The source in a type that ggml's products take as weights.
    fn weights(&mut self, source: Lowered) -> Result<Place> {
        if source.dtype().is_ggml() && legal::is_real(source.dtype().stored()) {
            self.stored(source)
        } else {
            self.floats(source)
        }
    }

    fn head(&self, node: TensorRef, shape: &[usize]) -> Place {
        Place { tail: Some(Tail::Scale), ..self.result(node, shape) }
    }

    /// Two stacks of matrices, with at most two axes before the matrices.
    fn stacks(&mut self, a: Place, b: Place) -> Result<[Place; 2]> {
        let axes = a.geometry.axes.len() - 2;
        let merged = Geometry::merged_together([&a.geometry.picked(0..axes), &b.geometry.picked(0..axes)]);
        if merged[0].axes.len() > 2 {
            let [a, b] = [a, b].map(|each| self.copy(&each));
            return self.stacks(a?, b?);
        }
        let stack = |place: &Place, batch: &Geometry| {
            place.with(Geometry { offset: batch.offset, axes: [&batch.axes, &place.geometry.axes[axes..]].concat() })
        };
        Ok([stack(&a, &merged[0]), stack(&b, &merged[1])])
    }

    pub(super) fn matmul(&mut self, mut job: Job) -> Result<Place> {
        let (b, a) = (job.sources.swap_remove(1), job.sources.swap_remove(0));
        let (a, b) = (self.floats(a)?, self.weights(b)?);
        let depth = a.geometry.inner().len;
        if depth == 0 {
            return self.zeros(job.shape);
        }
        let [a, mut b] = match b.geometry.axes.len() {
            2 => [self.reshaped(&a, &[a.geometry.elements() / depth, depth])?, b],
            _ => self.stacks(a, b)?,
        };
        // ggml's ops repeat a matrix of weights by themselves.
        let batch = b.geometry.axes.len() - 2;
        b.geometry.axes[..batch].iter_mut().filter(|axis| axis.step == 0).for_each(|axis| axis.len = 1);
        let inputs = self.tensor(&a)?;
        if b.dtype.is_quantized()
            && self.as_view(&transposed(&b))?.is_none()
            && let Some(rows) = self.as_view(&b)?
        {
            return Ok(self.result(matmul::out_prod(&self.ctx, rows, view::transpose(&self.ctx, inputs)?)?, job.shape));
        }
        // The constructor would copy transposed weights, which our kernels read where they lie.
        let (weights, [_, columns, n2, n3]) = (self.tensor(&transposed(&b))?, inputs.shape());
        let node =
            ops::node(&self.ctx, Op::MulMat, Type::F32, [weights.shape()[1], columns, n2, n3], [weights, inputs])?;
        Ok(self.head(node, job.shape))
    }

    pub(super) fn experts(&mut self, job: Job) -> Result<Place> {
        let [weights, inputs, ids] = <[_; 3]>::try_from(job.sources).ok().expect("it has three sources");
        let (weights, inputs, ids) = (self.weights(weights)?, self.floats(inputs)?, self.whole(ids)?);
        if inputs.geometry.elements() == 0 {
            return self.zeros(job.shape);
        }
        let (weights, inputs, ids) = (self.tensor(&weights)?, self.tensor(&inputs)?, self.tensor(&ids)?);
        Ok(self.head(matmul::mul_mat_id(&self.ctx, weights, inputs, ids)?, job.shape))
    }

    pub(super) fn expert_gradient(&mut self, job: Job) -> Result<Place> {
        let inputs = job.sources.into_iter().map(|source| self.whole(source)).collect::<Result<Vec<_>>>()?;
        self.own(ExpertGradient { outputs: job.shape[1], inputs: job.shape[2] }, &inputs, DType::F32, job.shape)
    }

    pub(super) fn conv(&mut self, slides: &[Slide], is_depthwise: bool, mut job: Job) -> Result<Place> {
        let (filters, images) = (job.sources.swap_remove(1), job.sources.swap_remove(0));
        let filters = if filters.dtype().stored().is_float() { self.stored(filters)? } else { self.floats(filters)? };
        let images = self.floats(images)?;
        if images.geometry.elements() == 0 {
            return self.zeros(job.shape);
        }
        let [image_shape, filter_shape] = [&images, &filters].map(Place::shape);
        let node = match *slides {
            [down, across] => {
                let (filters, images) =
                    (self.contiguous_as(&filters, &filter_shape)?, self.contiguous_as(&images, &image_shape)?);
                (if is_depthwise { conv_2d_dw_direct } else { conv_2d_direct })(
                    &self.ctx,
                    filters,
                    images,
                    [across, down],
                )?
            }
            _ => {
                let planes = |shape: &[usize]| [&[shape[0] * shape[1]], &shape[2..]].concat();
                let filters = self.contiguous_as(&filters, &planes(&filter_shape))?;
                let images = self.contiguous_as(&images, &planes(&image_shape))?;
                let [count, channels, outputs] =
                    [image_shape[0], image_shape[1], filter_shape[0]].map(|len| len as i32);
                conv_3d_direct(&self.ctx, filters, images, [slides[2], slides[1], slides[0]], channels, count, outputs)?
            }
        };
        Ok(self.head(node, job.shape))
    }

    pub(super) fn filter_gradient(&mut self, slides: &[Slide], taps: &[usize], job: Job) -> Result<Place> {
        let inputs = job.sources.into_iter().map(|source| self.whole(source)).collect::<Result<Vec<_>>>()?;
        let (images, places) = (&inputs[0].geometry.axes, inputs[1].shape());
        let offsets = |axes: Vec<Axis>| {
            let geometry = Geometry { offset: 0, axes };
            try_collect((0..geometry.elements()).map(|number| geometry.distance_of(number) as usize))
        };
        let spatial = |lengths: &[usize], gap: fn(&Slide) -> i32| -> Vec<_> {
            (0..slides.len())
                .map(|at| Axis { len: lengths[at], step: images[2 + at].step * gap(&slides[at]) as isize })
                .collect()
        };
        let kernel = FilterGradient {
            taps: offsets([vec![images[1]], spatial(taps, |slide| slide.dilation)].concat())?,
            places: offsets(spatial(&places[1..], |slide| slide.stride))?,
            images: images[0].len,
            groups: job.shape[0],
            filters: job.shape[2],
        };
        self.own(kernel, &inputs, DType::F32, job.shape)
    }
}
