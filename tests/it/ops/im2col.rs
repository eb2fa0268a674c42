use std::array::from_fn;

use ggml::ops::im2col::{self, Unfolding};
use ggml::ops::sliding::Slide;

use super::harness::*;

cases![unfold, fold, unfold_3d, col2im_1d];

/// Pairs of a position in images and one in patches.
type Copies = Vec<(usize, usize)>;

/// A window over the first dimensions of an image. The other entries of its arrays are 1.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub steps: [Slide; 3],
    pub input: [usize; 3],
    pub taps: [usize; 3],
    pub places: [usize; 3],
}

impl Sliding {
    pub fn new(d: &Draw, dims: usize) -> Self {
        Self::with_steps(d, dims, || Slide::new(d.int(1..4) as i32, d.int(..3) as i32, d.pick(&[1, 1, 2])), true)
    }

    /// With `slack`, the input may go on after the last place.
    pub fn with_steps(d: &Draw, dims: usize, step: impl Fn() -> Slide, slack: bool) -> Self {
        let mut sliding = Self { steps: [Slide::UNIT; 3], input: [1; 3], taps: [1; 3], places: [1; 3] };
        for dim in 0..dims {
            let (step, taps) = (step(), d.int(1..if dims == 3 { 3 } else { 5 }));
            let [stride, pad, dilation] = [step.stride, step.pad, step.dilation].map(|value| value as usize);
            let least = (2 * pad).saturating_sub((taps - 1) * dilation).div_ceil(stride);
            let places = least + d.size([12, 5, 2][dims - 1], [1200, 30, 8][dims - 1]);
            let covered = (places - 1) * stride + (taps - 1) * dilation + 1 - 2 * pad;
            (sliding.steps[dim], sliding.taps[dim], sliding.places[dim]) = (step, taps, places);
            sliding.input[dim] = covered + if slack { d.int(..stride) } else { 0 };
        }
        sliding
    }

    pub fn steps_2d(&self) -> [Slide; 2] {
        [self.steps[0], self.steps[1]]
    }

    /// Elements, taps and places of one channel.
    pub fn counts(&self) -> [usize; 3] {
        [self.input, self.taps, self.places].map(|lens| lens.iter().product())
    }

    /// The number of the element, the tap and the place, wherever a tap lies inside the input.
    pub fn meetings(&self) -> Vec<[usize; 3]> {
        let all = |[n0, n1, n2]: [usize; 3]| all_indices([n0, n1, n2, 1]).enumerate();
        let element = |tap: Shape, place: Shape| {
            (0..3).rev().try_fold(0, |number, dim| {
                let Slide { stride, pad, dilation } = self.steps[dim];
                let at = usize::try_from(place[dim] as i32 * stride + tap[dim] as i32 * dilation - pad).ok()?;
                (at < self.input[dim]).then_some(number * self.input[dim] + at)
            })
        };
        let of_place = |(p, place)| all(self.taps).filter_map(move |(t, tap)| Some([element(tap, place)?, t, p]));
        all(self.places).flat_map(of_place).collect()
    }

    /// The elements that unfolding copies.
    fn copies(&self, channels: usize, count: usize) -> Copies {
        let ([elements, taps, places], meetings) = (self.counts(), self.meetings());
        let of_plane = |[c, n, ..]: Shape| {
            meetings
                .iter()
                .map(move |[e, t, p]| (e + elements * (c + channels * n), t + taps * (c + channels * (p + places * n))))
        };
        all_indices([channels, count, 1, 1]).flat_map(of_plane).collect()
    }
}

/// The first `dims` lengths, followed by two more.
pub fn stacked(lens: [usize; 3], dims: usize, more: [usize; 2]) -> Shape {
    from_fn(|dim| if dim < dims { lens[dim] } else { more.get(dim - dims).copied().unwrap_or(1) })
}

fn moved(from: &Array, shape: Shape, pairs: impl Iterator<Item = (usize, usize)>) -> Array {
    let mut sums = Array::zeros(shape);
    pairs.for_each(|(source, target)| sums.data[target] += from.data[source]);
    sums
}

/// A kernel without values, the shapes of the images and the patches, and the copies between those.
fn unfolding(d: &Draw) -> Result<(Unfolding, TensorRef, [Shape; 2], Copies)> {
    let (dims, channels, count) = (d.int(1..3), d.size(3, 4), d.int(1..3));
    let sliding = Sliding::new(d, dims);
    let kernel = d.ctx.new_tensor(Type::F16, stacked(sliding.taps, dims, [channels, 2]))?;
    let [x, y, ..] = stacked(sliding.places, dims, [count, 1]);
    let patches = [sliding.counts()[1] * channels, x, y, if dims == 2 { count } else { 1 }];
    let shapes = [stacked(sliding.input, dims, [channels, count]), patches];
    Ok((Unfolding::new(sliding.steps_2d(), dims == 2), kernel, shapes, sliding.copies(channels, count)))
}

fn unfold(d: &Draw) -> Result<Check> {
    let (how, kernel, [shape, patches], copies) = unfolding(d)?;
    let images = d.float(shape);
    let node = im2col::im2col(d.ctx, kernel, images, how, d.float_type())?;
    d.expect_within(0.0, node, move |v| moved(&v[images], patches, copies.iter().copied()))
}

fn fold(d: &Draw) -> Result<Check> {
    let (how, kernel, [images, shape], copies) = unfolding(d)?;
    let patches = d.float(shape);
    let node = im2col::im2col_back(d.ctx, patches, kernel, images, how)?;
    d.expect(node, move |v| moved(&v[patches], images, copies.iter().map(|&(image, patch)| (patch, image))))
}

fn unfold_3d(d: &Draw) -> Result<Check> {
    let (sliding, channels, count) = (Sliding::new(d, 3), d.size(2, 4), d.int(1..3));
    let kernel = d.ctx.new_tensor(Type::F16, stacked(sliding.taps, 3, [channels, 1]))?;
    let (volumes, [x, y, z]) = (d.float(stacked(sliding.input, 3, [channels * count, 1])), sliding.places);
    let (shape, copies) = ([sliding.counts()[1] * channels, x, y, z * count], sliding.copies(channels, count));
    let node = im2col::im2col_3d(d.ctx, kernel, volumes, channels as i64, sliding.steps, d.float_type())?;
    d.expect_within(0.0, node, move |v| moved(&v[volumes], shape, copies.iter().copied()))
}

fn col2im_1d(d: &Draw) -> Result<Check> {
    let sliding = Sliding::with_steps(d, 1, || Slide::new(d.int(1..4) as i32, d.int(..3) as i32, 1), false);
    let ([len, taps, places], channels, Slide { stride, pad, .. }) =
        (sliding.counts(), d.size(4, 12), sliding.steps[0]);
    let (patches, copies) = (d.float([taps * channels, places, 1, 1]), sliding.copies(channels, 1));
    d.expect(im2col::col2im_1d(d.ctx, patches, stride, channels as i32, pad)?, move |v| {
        moved(&v[patches], [len, channels, 1, 1], copies.iter().map(|&(signal, patch)| (patch, signal)))
    })
}
