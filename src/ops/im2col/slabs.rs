//! Cuts a batch of images into *slabs* of a bounded size, for kernels that have to convert them to contiguous F32.

use std::ops::Range;

use super::patches::pieces;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RawView, Source};
use crate::ops::sliding::Window;

/// Elements of a slab, to which come the lines that its last windows reach.
const SLAB: usize = 1 << 20;

/// Some whole images, or some lines of one with all its channels.
pub(in crate::ops) struct Slab<'a> {
    pub source: Source<'a>,
    /// Over `source`.
    pub window: Window,
    pub images: Range<usize>,
    /// The dimension that is cut, and the places along it.
    pub cut: (usize, Range<usize>),
    /// The places, numbered as in the whole image.
    pub places: Range<usize>,
}

/// `count` images that lie along dimension `dim` of `source`.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Batch<'a> {
    pub source: Source<'a>,
    pub dim: usize,
    pub count: usize,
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
        let (Self { source, dim, count }, axes) = (self, [window.x, window.y, window.z]);
        // Along the slowest axis that moves, the places of a slab are consecutive.
        let along = axes.iter().rposition(|axis| axis.places > 1).unwrap_or(0);
        let (axis, elements) = (axes[along], source.layout().elements());
        if elements <= most || window.places() == 0 || !source.shape()[dim].is_multiple_of(count) {
            let (cut, places) = ((along, 0..axis.places), 0..window.places());
            return body(Slab { source, window: *window, images: 0..count, cut, places });
        }
        let (safe, image_len, depth) = (exec.input(source)?, elements / count, source.shape()[dim] / count);
        let lines =
            if image_len <= most { axis.places } else { (most / (image_len / axis.input) / axis.stride).max(1) };
        let line_places = window.places() / axis.places;
        for images in pieces(count, (most / image_len).max(1)) {
            for lines in pieces(axis.places, lines) {
                let (part, inputs) = axis.part(lines.clone());
                let [x, y, z] = std::array::from_fn(|index| if index == along { part } else { axes[index] });
                let source =
                    safe.view().narrowed(along, inputs).narrowed(dim, images.start * depth..images.end * depth).into();
                let places = lines.start * line_places..lines.end * line_places;
                body(Slab { source, window: Window { x, y, z }, images: images.clone(), cut: (along, lines), places })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::patches::unfold;
    use super::*;
    use crate::kernel::{View, ViewMut};
    use crate::ops::sliding::Slide;

    #[test]
    fn slabs_unfold_to_the_patches_of_the_whole() {
        let (mut random, exec) = (fastrand::Rng::with_seed(3), Exec::serial(false));
        for _ in 0..200 {
            let steps = [(); 3].map(|()| Slide::new(random.i32(1..4), random.i32(-1..5), random.i32(1..3)));
            let [input, taps, places] =
                [[12, 9, 5], [3, 3, 2], [9, 4, 3]].map(|most| most.map(|most| random.usize(1..=most)));
            let (window, channels, count) =
                (Window::new(&steps, &input, &taps, &places).unwrap(), 2, random.usize(1..4));
            let images: Vec<_> = (0..window.elements() * channels * count).map(|_| f32::from(random.i8(..))).collect();
            let [whole, cut] = [usize::MAX, random.usize(1..=images.len())].map(|most| {
                let shape = [window.taps() * channels, window.places(), count, 1];
                let mut patches = vec![f32::NAN; shape.iter().product()];
                let source = View::over(&images, [input[0], input[1], input[2], channels * count]).into();
                let unfold_slab = |slab: Slab| {
                    let target = ViewMut::over(&mut patches, shape).narrowed(1, slab.places).narrowed(2, slab.images);
                    unfold(&exec, &slab.window, &exec.read::<f32>(slab.source)?, 0, target)
                };
                Batch { source, dim: 3, count }.for_slabs_of(most, &exec, &window, unfold_slab).unwrap();
                patches
            });
            assert!(cut == whole, "{window:?}");
        }
    }
}
