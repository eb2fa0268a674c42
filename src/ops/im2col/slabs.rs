//! Cuts a batch of images into *slabs* of a bounded size, for kernels that have to convert them to contiguous F32.

use std::ops::Range;

use super::patches::pieces;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::sliding::Axis;
use crate::kernel::{Exec, RawView, Source, View};
use crate::ops::sliding::Window;

/// The most elements that a slab has, or gives as converted results, unless a single place needs more.
pub(super) const SLAB: usize = 2 << 20;

/// Some whole images, or what some consecutive places see of one, with all its channels.
pub(in crate::ops) struct Slab<'a> {
    pub source: Source<'a>,
    /// Over `source`.
    pub window: Window,
    pub images: Range<usize>,
    /// The places along each axis.
    pub cuts: [Range<usize>; 3],
    /// The places, numbered as in the whole image.
    pub places: Range<usize>,
}

/// `count` images that lie along dimension `dim` of `source`.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Batch<'a> {
    pub source: Source<'a>,
    pub dim: usize,
    pub count: usize,
    /// How many results the kernel has to convert for each place.
    pub staged: usize,
}

pub(in crate::ops) fn is_plain(view: RawView) -> bool {
    view.dtype() == Type::F32 && view.layout().is_contiguous()
}

impl Batch<'_> {
    /// A batch that `is_lent` to the kernel as it lies is one slab.
    pub fn for_slabs(
        self,
        exec: &Exec,
        window: &Window,
        is_lent: bool,
        body: impl FnMut(Slab) -> Result<()>,
    ) -> Result<()> {
        self.for_slabs_of(if is_lent { usize::MAX } else { SLAB }, exec, window, body)
    }

    fn for_slabs_of(
        self,
        most: usize,
        exec: &Exec,
        window: &Window,
        mut body: impl FnMut(Slab) -> Result<()>,
    ) -> Result<()> {
        let (Self { source, dim, count, staged }, axes) = (self, [window.x, window.y, window.z]);
        let (elements, results) = (source.layout().elements(), staged.saturating_mul(window.places()));
        let is_small = elements.max(results.saturating_mul(count)) <= most;
        if is_small || elements == 0 || window.places() == 0 || !source.shape()[dim].is_multiple_of(count) {
            let (cuts, places) = (axes.map(|axis| 0..axis.places), 0..window.places());
            return body(Slab { source, window: *window, images: 0..count, cuts, places });
        }
        let (safe, image_len, depth) = (exec.input(source)?, elements / count, source.shape()[dim] / count);
        let [across, down, deep] = slab_size(axes, image_len / window.elements(), staged, most);
        let rows = pieces(axes[2].places, deep).flat_map(|z| pieces(axes[1].places, down).map(move |y| (y, z.clone())));
        for images in pieces(count, (most / image_len.max(results)).max(1)) {
            for (y, z) in rows.clone() {
                for x in pieces(axes[0].places, across) {
                    let first = (z.start * axes[1].places + y.start) * axes[0].places + x.start;
                    let (places, cuts) = (first..first + x.len() * y.len() * z.len(), [x, y.clone(), z.clone()]);
                    let (mut source, mut parts) =
                        (safe.view().narrowed(dim, images.start * depth..images.end * depth), axes);
                    // An axis that the window does not have is no dimension of the source.
                    for along in (0..3).filter(|&along| axes[along].input > 1 || axes[along].places > 1) {
                        (parts[along], source) = seen_from(axes[along], cuts[along].clone(), source, along)?;
                    }
                    let window = Window { x: parts[0], y: parts[1], z: parts[2] };
                    body(Slab { source: source.into(), window, images: images.clone(), cuts, places })?;
                }
            }
        }
        Ok(())
    }
}

/// The places of a slab along each axis. A faster axis is cut only if a single line of the slower ones is too large, which
/// keeps the places consecutive.
fn slab_size(axes: [Axis; 3], channels: usize, staged: usize, most: usize) -> [usize; 3] {
    let (mut size, mut seen) = (axes.map(|axis| axis.places), axes.map(|axis| axis.input));
    for (along, axis) in axes.iter().enumerate().rev() {
        (size[along], seen[along]) = (1, 1);
        let lines = most / (channels * seen.iter().product::<usize>());
        let by_inputs = match lines.checked_sub((axis.taps - 1) * axis.dilation + 1) {
            _ if lines >= axis.input => axis.places,
            Some(spare) => spare / axis.stride + 1,
            None => usize::from(lines >= axis.taps),
        };
        let by_results = most.checked_div(staged.saturating_mul(size.iter().product())).unwrap_or(usize::MAX);
        if let fitting @ 1.. = by_inputs.min(by_results) {
            size[along] = axis.places.div_ceil(axis.places.div_ceil(fitting));
            break;
        }
        seen[along] = axis.taps.min(axis.input);
    }
    size
}

/// What some places see of `source` along a dimension, and their axis over that. One place skips the lines between its taps.
fn seen_from(axis: Axis, places: Range<usize>, source: View, dim: usize) -> Result<(Axis, View)> {
    if places.len() > 1 {
        let (part, inputs) = axis.part(places);
        return Ok((part, source.narrowed(dim, inputs)));
    }
    let taps = axis.taps_inside(places.start);
    let part = Axis { input: taps.len(), places: 1, stride: 1, dilation: 1, pad: taps.start as isize, ..axis };
    if taps.is_empty() {
        return Ok((part, source.narrowed(dim, 0..0)));
    }
    let [first, last] = [taps.start, taps.end - 1].map(|tap| axis.element(places.start, tap));
    let source = source.narrowed(dim, first..last + 1);
    let mut layout = *source.layout();
    if taps.len() > 1 {
        (layout.shape[dim], layout.strides[dim]) = (taps.len(), layout.strides[dim] * axis.dilation);
    }
    Ok((part, source.window(layout, 0)?))
}

#[cfg(test)]
mod tests {
    use super::super::patches::unfold;
    use super::*;
    use crate::kernel::{View, ViewMut};
    use crate::ops::sliding::Slide;

    #[test]
    fn slabs_are_bounded_and_unfold_to_the_patches_of_the_whole() {
        let (mut random, exec) = (fastrand::Rng::with_seed(3), Exec::serial(false));
        for _ in 0..600 {
            let steps = [(); 3].map(|()| Slide::new(random.i32(1..4), random.i32(-1..5), random.i32(1..3)));
            let [input, taps, places] =
                [[12, 9, 5], [3, 3, 2], [9, 4, 3]].map(|most| most.map(|most| random.usize(1..=most)));
            let (window, channels, count) =
                (Window::new(&steps, &input, &taps, &places).unwrap(), 2, random.usize(1..4));
            let images: Vec<_> = (0..window.elements() * channels * count).map(|_| f32::from(random.i8(..))).collect();
            let staged = random.usize(..4);
            let [whole, cut] = [usize::MAX, random.usize(1..=images.len()).div_ceil(random.usize(1..9))].map(|most| {
                let shape = [window.taps() * channels, window.places(), count, 1];
                let mut patches = vec![f32::NAN; shape.iter().product()];
                let source = View::over(&images, [input[0], input[1], input[2], channels * count]).into();
                let unfold_slab = |slab: Slab| {
                    let results = staged * slab.places.len() * slab.images.len();
                    let is_small = slab.source.layout().elements().max(results) <= most;
                    assert!(is_small || slab.places.len() * slab.images.len() == 1, "{window:?} in slabs of {most}");
                    let target = ViewMut::over(&mut patches, shape).narrowed(1, slab.places).narrowed(2, slab.images);
                    unfold(&exec, &slab.window, &exec.read::<f32>(slab.source)?, 0, target)
                };
                Batch { source, dim: 3, count, staged }.for_slabs_of(most, &exec, &window, unfold_slab).unwrap();
                patches
            });
            assert!(cut == whole, "{window:?}");
        }
    }
}
