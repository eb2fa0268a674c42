use ggml::ops::sliding::Slide;
use ggml::ops::{conv, view};

use super::harness::*;
use super::im2col::{Sliding, stacked};

cases![conv_1d, conv_2d, conv_3d, depthwise_1d, depthwise_2d, channels_last, transposed_1d, transposed_2d];

/// A convolution's operands, read as planes.
#[derive(Clone, Copy)]
struct Convolution {
    sliding: Sliding,
    kernel: TensorRef,
    images: TensorRef,
    /// Planes of each image and of each result, and the number of images.
    planes: [usize; 3],
}

impl Convolution {
    fn new(d: &Draw, sliding: Sliding, dims: usize, planes: [usize; 3], filters: [usize; 2]) -> Self {
        let last_two = |[a, b]: [usize; 2]| if dims == 3 { [a * b, 1] } else { [a, b] };
        let kernel = d.float(stacked(sliding.taps, dims, last_two(filters)));
        // An F16 kernel has the images rounded to F16.
        let value = |_| if kernel.dtype() == Type::F16 { d.coarse() } else { d.real(-2.0..2.0).into() };
        let images = d.operand(d.float_type(), stacked(sliding.input, dims, last_two([planes[0], planes[2]])), value);
        Self { sliding, kernel, images, planes }
    }

    /// `filter` gives the plane of the kernel, if any, that joins a channel to an output.
    fn expect(
        self,
        d: &Draw,
        node: TensorRef,
        dims: usize,
        filter: impl Fn(usize, usize) -> Option<usize> + 'static,
    ) -> Result<Check> {
        let (Self { sliding, kernel, images, planes: [channels, outputs, count] }, meetings) =
            (self, self.sliding.meetings());
        let shape = stacked(sliding.places, dims, if dims == 3 { [outputs * count, 1] } else { [outputs, count] });
        let [elements, taps, places] = sliding.counts();
        d.expect(node, move |v| {
            let mut result = Array::zeros(shape);
            for [c, o, n, _] in all_indices([channels, outputs, count, 1]) {
                let Some(plane) = filter(c, o) else { continue };
                let (weights, x) = (&v[kernel].data[plane * taps..], &v[images].data[(c + channels * n) * elements..]);
                meetings.iter().for_each(|&[e, t, p]| result.data[p + places * (o + outputs * n)] += weights[t] * x[e]);
            }
            result
        })
    }
}

fn dense(d: &Draw, dims: usize, build: impl Fn(Convolution) -> Result<TensorRef>) -> Result<Check> {
    let planes @ [channels, outputs, _] = [d.size(3, 4), d.size(4, 9), d.int(1..3)];
    let case = Convolution::new(d, Sliding::new(d, dims), dims, planes, [channels, outputs]);
    case.expect(d, build(case)?, dims, move |c, o| Some(c + channels * o))
}

fn conv_1d(d: &Draw) -> Result<Check> {
    dense(d, 1, |case| conv::conv_1d(d.ctx, case.kernel, case.images, case.sliding.steps[0]))
}

fn conv_2d(d: &Draw) -> Result<Check> {
    let build = if d.flip() { conv::conv_2d } else { conv::conv_2d_direct };
    dense(d, 2, |case| build(d.ctx, case.kernel, case.images, case.sliding.steps_2d()))
}

fn conv_3d(d: &Draw) -> Result<Check> {
    dense(d, 3, |Convolution { sliding, kernel, images, planes }| {
        let [channels, outputs, count] = planes.map(|len| len as i32);
        match d.flip() {
            true => conv::conv_3d(d.ctx, kernel, images, channels.into(), sliding.steps),
            false => conv::conv_3d_direct(d.ctx, kernel, images, sliding.steps, channels, count, outputs),
        }
    })
}

fn depthwise_1d(d: &Draw) -> Result<Check> {
    let (channels, each) = (d.size(4, 10), d.pick(&[1, 1, 2]));
    let case =
        Convolution::new(d, Sliding::new(d, 1), 1, [channels, channels * each, d.int(1..3)], [1, channels * each]);
    let node = conv::conv_1d_dw(d.ctx, case.kernel, case.images, case.sliding.steps[0])?;
    case.expect(d, node, 1, move |c, o| (o / each == c).then_some(o))
}

fn depthwise_2d(d: &Draw) -> Result<Check> {
    let (filters, direct) = (d.size(3, 5), d.flip());
    let (each, build) =
        (if direct { 1 } else { d.int(1..3) }, if direct { conv::conv_2d_dw_direct } else { conv::conv_2d_dw });
    let case = Convolution::new(d, Sliding::new(d, 2), 2, [filters * each, filters * each, d.int(1..3)], [1, filters]);
    let node = build(d.ctx, case.kernel, case.images, case.sliding.steps_2d())?;
    case.expect(d, node, 2, move |c, o| (c == o).then_some(c / each))
}

fn channels_last(d: &Draw) -> Result<Check> {
    let (sliding, channels) = (Sliding::new(d, 2), d.pick(&[3, 9, 43]));
    let stored = d.ctx.new_tensor(d.float_type(), [channels, sliding.input[0], sliding.input[1], 1])?;
    let images = d.adopt(view::permute(d.ctx, stored, [2, 0, 1, 3])?, |_| d.real(-2.0..2.0).into());
    let kernel = d.float(stacked(sliding.taps, 2, [1, channels]));
    let node = conv::conv_2d_dw_direct(d.ctx, kernel, images, sliding.steps_2d())?;
    Convolution { sliding, kernel, images, planes: [channels, channels, 1] }
        .expect(d, node, 2, |c, o| (c == o).then_some(c))
}

/// The input has the places of `sliding`, and the result its elements.
fn transposed(
    d: &Draw,
    sliding: Sliding,
    dims: usize,
    build: impl Fn(TensorRef, TensorRef) -> Result<TensorRef>,
) -> Result<Check> {
    let (channels, outputs, count) = (d.size(3, 5), d.size(4, 6), d.int(1..3));
    let kernel = d.float(stacked(sliding.taps, dims, [outputs, channels]));
    let images = d.float(stacked(sliding.places, dims, [channels, count]));
    let ([elements, taps, places], meetings) = (sliding.counts(), sliding.meetings());
    d.expect(build(kernel, images)?, move |v| {
        let mut result = Array::zeros(stacked(sliding.input, dims, [outputs, count]));
        for [c, o, n, _] in all_indices([channels, outputs, count, 1]) {
            let (weights, x) =
                (&v[kernel].data[(o + outputs * c) * taps..], &v[images].data[(c + channels * n) * places..]);
            meetings.iter().for_each(|&[e, t, p]| result.data[e + elements * (o + outputs * n)] += weights[t] * x[p]);
        }
        result
    })
}

fn transposed_1d(d: &Draw) -> Result<Check> {
    let step = || Slide::new(d.int(1..4) as i32, d.pick(&[0, 0, 0, 2]), d.pick(&[1, 1, 1, 2]));
    let sliding = Sliding::with_steps(d, 1, step, false);
    transposed(d, sliding, 1, |kernel, signals| conv::conv_transpose_1d(d.ctx, kernel, signals, sliding.steps[0]))
}

fn transposed_2d(d: &Draw) -> Result<Check> {
    let stride = d.int(1..4) as i32;
    let sliding = Sliding::with_steps(d, 2, || Slide::new(stride, 0, 1), false);
    transposed(d, sliding, 2, |kernel, images| conv::conv_transpose_2d_p0(d.ctx, kernel, images, stride))
}
