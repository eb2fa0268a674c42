//! Moves elements between images and their patches.
//!
//! Images are contiguous planes, one for each channel. A patch holds what the window sees at one place: every tap of
//! the first channel, then of the next. Patches are a view of `[taps * channels, places, images]`.
//!
//! A patch is made of short pieces from all over the image. So the work goes through a tile with one row for each tap,
//! which long runs of the image fill, and a transposing copy turns the tile into patches.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Part, Path, Scratch, Source, View, ViewMut};
use crate::ops::sliding::{Window, gather};
use crate::tensor::{Layout, Shape};

/// Elements of a tile, which stays in L1.
const TILE: usize = 6 * 1024;
/// Elements of the patches that are made at a time, which stay in L2.
const GROUP: usize = 48 * 1024;
/// Elements of the largest operand that is converted as a whole.
const LARGEST_CONVERTED: usize = 2 << 20;
/// From this many taps in a row, copying them straight into a patch beats the tile.
const LONG_TAP_ROW: usize = 8;

/// Evenly spaced elements of a plane that are adjacent in a tile or a patch.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Run {
    element: usize,
    at: usize,
    len: usize,
}

/// Where the elements of a plane go for a range of places. Every channel of every image shares it.
struct Runs {
    runs: Scratch<Run>,
    len: usize,
    /// Whether some tap lies on the padding.
    has_gaps: bool,
}

impl Runs {
    fn collect(most: usize, elements: usize, fill: impl FnOnce(&mut dyn FnMut(Run))) -> Result<Self> {
        let (mut runs, mut len, mut covered) = (Scratch::new(most)?, 0, 0);
        fill(&mut |run| (runs[len], len, covered) = (run, len + 1, covered + run.len));
        Ok(Self { runs, len, has_gaps: covered < elements })
    }

    /// For a tile of `[places, taps]`.
    fn along_places(window: &Window, places: Range<usize>) -> Result<Self> {
        let Window { x, y, .. } = window;
        let (rows, spans) = (places.start / x.places..places.end.div_ceil(x.places), window.spans()?);
        Self::collect(rows.len() * window.taps(), places.len() * window.taps(), |push| {
            for row in rows {
                let origin = row * x.places;
                window.for_tap_rows(row % y.places, row / y.places, |first_tap, first_element| {
                    for (tap, &[start, end]) in spans.iter().enumerate() {
                        let (start, end) = ((origin + start).max(places.start), (origin + end).min(places.end));
                        if start < end {
                            let element = first_element + x.element(start - origin, tap);
                            let at = (first_tap + tap) * places.len() + start - places.start;
                            push(Run { element, at, len: end - start });
                        }
                    }
                });
            }
        })
    }

    /// For patches of `patch_len` elements.
    fn along_taps(window: &Window, places: Range<usize>, patch_len: usize) -> Result<Self> {
        let Window { x, y, z } = window;
        Self::collect(places.len() * y.taps * z.taps, places.len() * window.taps(), |push| {
            for (index, place) in places.enumerate() {
                let (column, row) = (place % x.places, place / x.places);
                let taps = x.taps_inside(column);
                if !taps.is_empty() {
                    window.for_tap_rows(row % y.places, row / y.places, |first_tap, first_element| {
                        let element = first_element + x.element(column, taps.start);
                        push(Run { element, at: index * patch_len + first_tap + taps.start, len: taps.len() });
                    });
                }
            }
        })
    }

    /// Fills `target` from `channels` planes, each of which starts `spacing` further into it.
    fn copy(&self, planes: &[f32], channels: usize, step: usize, target: &mut [f32], spacing: usize) {
        if self.has_gaps {
            target.fill(0.0);
        }
        let (runs, plane_len) = (&self.runs[..self.len], planes.len() / channels);
        vectorized! {
            for channel in 0..channels {
                let (plane, target) = (&planes[channel * plane_len..], &mut target[channel * spacing..]);
                for run in runs {
                    gather(&mut target[run.at..][..run.len], &plane[run.element..], step, |_, element| element);
                }
            }
        }
    }

    /// Adds one channel's tile to its plane.
    fn add(&self, tile: &[f32], step: usize, plane: &mut [f32]) {
        let runs = &self.runs[..self.len];
        vectorized! {
            for run in runs {
                let (terms, sums) = (&tile[run.at..][..run.len], &mut plane[run.element..]);
                if step == 1 {
                    gather(&mut sums[..run.len], terms, 1, |sum, term| sum + term);
                } else {
                    for (index, term) in terms.iter().enumerate() {
                        sums[index * step] += term;
                    }
                }
            }
        }
    }
}

/// `0..len` in ranges of up to `piece`.
pub(in crate::ops) fn pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(piece).map(move |start| start..len.min(start + piece))
}

/// Lets `body` fill `target` under another shape, through a copy if its strides do not allow one.
pub(in crate::ops) fn write_as(
    exec: &Exec,
    mut target: ViewMut,
    shape: Shape,
    body: impl FnOnce(ViewMut) -> Result<()>,
) -> Result<()> {
    let fits = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len)) == Some(target.layout().elements());
    ensure!(fits, "the sources make a result of {shape:?}, which {} cannot hold", target.layout());
    match target.by_ref().reshaped(shape) {
        Some(target) => body(target),
        None => exec.write(target, |values: &mut [f32]| body(ViewMut::over(values, shape))),
    }
}

/// Whether an operand is read where it lies, rather than converted to contiguous F32, which is faster to read.
pub(in crate::ops) fn is_too_large_to_convert(layout: &Layout) -> bool {
    layout.elements() > LARGEST_CONVERTED && !layout.dtype.is_quantized()
}

/// Lets `body` read `source` under another shape of as many elements, safe from the node's own writes.
pub(in crate::ops) fn with_shape(
    exec: &Exec,
    source: Source,
    shape: Shape,
    body: impl FnOnce(View) -> Result<()>,
) -> Result<()> {
    match source.reshaped(shape).filter(|source| is_too_large_to_convert(source.layout())) {
        Some(source) => body(exec.input(source)?.view()),
        None => body(View::over(&exec.read::<f32>(source)?, shape)),
    }
}

/// The channels of each image, after checking that `patches` belong to `elements` of images.
fn channels_of(window: &Window, elements: usize, first_place: usize, patches: &Layout) -> Result<usize> {
    let [patch_len, places, images, _] = patches.shape;
    let channels = patch_len / window.taps();
    ensure!(
        patch_len == channels * window.taps()
            && first_place + places <= window.places()
            && elements == images * channels * window.elements(),
        "{patches} are not the patches of {} taps over {elements} elements",
        window.taps()
    );
    Ok(channels)
}

/// Writes the patches of `images` from `first_place` on.
pub(in crate::ops) fn unfold(
    exec: &Exec,
    window: &Window,
    images: &[f32],
    first_place: usize,
    patches: ViewMut,
) -> Result<()> {
    let channels = channels_of(window, images.len(), first_place, patches.layout())?;
    let [patch_len, places, ..] = patches.shape();
    if patches.layout().is_empty() {
        return Ok(());
    }
    let (x, taps, plane_len) = (&window.x, window.taps(), window.elements());
    let is_tiled = !exec.is_reference() && x.taps < x.places && (x.taps < LONG_TAP_ROW || x.stride == 1);
    Path::TiledPatches.note_if(is_tiled);
    let group = (GROUP / patch_len).next_power_of_two().clamp(16, 512).min(places);
    let tile_channels = (TILE / (group * taps)).clamp(1, channels);
    // A transposing copy is fast only from F32 to F32.
    let is_staged = !is_tiled || patches.dtype() != Type::F32;

    // The images take turns at each group of places, so that they share its runs.
    let images_first = [0, 2, 1, 3];
    exec.workers.for_parts([patches.reordered(images_first)], [patch_len, 1, group, 1], group * patch_len, |parts| {
        let serial = Exec::serial(false);
        let mut tile = Scratch::<f32>::new(if is_tiled { tile_channels * taps * group } else { 0 })?;
        let mut stage = Scratch::<f32>::new(if is_staged { patch_len * group } else { 0 })?;
        let mut known_runs = None;
        for Part { ranges: [_, image, part, _], views: [target] } in parts {
            let (len, own) = (part.len(), first_place + part.start..first_place + part.end);
            let runs = match &mut known_runs {
                Some(runs) if image.start > 0 => runs,
                slot if is_tiled => slot.insert(Runs::along_places(window, own)?),
                slot => slot.insert(Runs::along_taps(window, own, patch_len)?),
            };
            let planes = &images[image.start * channels * plane_len..][..channels * plane_len];
            let target = target.reordered(images_first);
            let mut through_tiles = |mut target: ViewMut| {
                pieces(channels, tile_channels).try_for_each(|some| {
                    let (rows, tile) = (some.start * taps..some.end * taps, &mut tile[..some.len() * taps * len]);
                    let planes = &planes[some.start * plane_len..some.end * plane_len];
                    runs.copy(planes, some.len(), x.stride, tile, taps * len);
                    let tile = View::over(tile, [len, rows.len(), 1, 1]);
                    serial.copy(tile, target.by_ref().narrowed(0, rows).reordered([1, 0, 2, 3]))
                })
            };
            if !is_staged {
                through_tiles(target)?;
                continue;
            }
            let stage = &mut stage[..patch_len * len];
            match is_tiled {
                true => through_tiles(ViewMut::over(stage, target.shape()))?,
                false => runs.copy(planes, channels, x.dilation, stage, taps),
            }
            serial.copy(View::over(stage, target.shape()), target)?;
        }
        Ok(())
    })
}

/// Adds each element of the patches from `first_place` on to the element of `images` that it stands for.
pub(in crate::ops) fn fold(
    exec: &Exec,
    window: &Window,
    patches: View,
    first_place: usize,
    images: &mut [f32],
) -> Result<()> {
    let channels = channels_of(window, images.len(), first_place, patches.layout())?;
    let (places, taps, plane_len) = (patches.shape()[1], window.taps(), window.elements());
    if patches.layout().is_empty() {
        return Ok(());
    }
    // The group fixes the order of each sum, so it depends on the shapes alone.
    let group = (TILE / taps / channels.min(8)).next_power_of_two().clamp(16, 512).min(places);
    let tile_channels = (TILE / (group * taps)).clamp(1, channels);

    exec.workers.for_chunks(images, plane_len, 2 * taps * places, |first, planes| {
        let (serial, mut tile) = (Exec::serial(false), Scratch::<f32>::new(tile_channels * taps * group)?);
        for part in pieces(places, group) {
            let runs = Runs::along_places(window, first_place + part.start..first_place + part.end)?;
            let (mut next, end) = (first, first + planes.len() / plane_len);
            while next < end {
                let (image, channel) = (next / channels, next % channels);
                let count = tile_channels.min(channels - channel).min(end - next);
                let source = patches.narrowed(0, channel * taps..(channel + count) * taps).narrowed(1, part.clone());
                let source = source.narrowed(2, image..image + 1).reordered([1, 0, 2, 3]);
                let tile = &mut tile[..count * taps * part.len()];
                serial.copy(source, ViewMut::over(tile, source.shape()))?;
                let planes = planes[(next - first) * plane_len..].chunks_mut(plane_len);
                tile.chunks(taps * part.len())
                    .zip(planes)
                    .for_each(|(tile, plane)| runs.add(tile, window.x.stride, plane));
                next += count;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::sliding::Slide;

    /// For each element of the patches, the element of the images under it.
    fn sources(
        steps: [Slide; 3],
        input: [usize; 3],
        taps: [usize; 3],
        places: [usize; 3],
        planes: [usize; 2],
    ) -> Vec<Option<usize>> {
        let grid = |[n0, n1, n2]: [usize; 3]| (0..n0 * n1 * n2).map(move |i| [i % n0, i / n0 % n1, i / n0 / n1]);
        let mut sources = Vec::new();
        for (image, place) in (0..planes[1]).flat_map(|image| grid(places).map(move |place| (image, place))) {
            for (channel, tap) in (0..planes[0]).flat_map(|channel| grid(taps).map(move |tap| (channel, tap))) {
                sources.push((0..3).rev().try_fold(image * planes[0] + channel, |index, dim| {
                    let Slide { stride, pad, dilation } = steps[dim];
                    let at = usize::try_from(place[dim] as i32 * stride + tap[dim] as i32 * dilation - pad).ok()?;
                    (at < input[dim]).then_some(index * input[dim] + at)
                }));
            }
        }
        sources
    }

    #[test]
    fn unfolding_and_folding_match_their_definitions() {
        let mut random = fastrand::Rng::with_seed(11);
        for round in 0..60 {
            let steps = [(); 3].map(|()| Slide::new(random.i32(1..4), random.i32(-1..3), random.i32(1..3)));
            let [input, taps, places] =
                [[90, 9, 3], [10, 3, 2], [70, 9, 2]].map(|most| most.map(|most| random.usize(1..=most)));
            let (channels, count) = (random.usize(1..12), random.usize(1..3));
            let window = Window::new(&steps, &input, &taps, &places).unwrap();
            let sources = sources(steps, input, taps, places, [channels, count]);
            let shape = [window.taps() * channels, window.places(), count, 1];
            let exec = Exec::exactly(1 + round % 3, round % 4 == 0);

            let images: Vec<_> = (0..window.elements() * channels * count).map(|_| f32::from(random.i8(..))).collect();
            let mut patches = vec![f32::NAN; sources.len()];
            unfold(&exec, &window, &images, 0, ViewMut::over(&mut patches, shape)).unwrap();
            assert!(patches.iter().copied().eq(sources.iter().map(|at| at.map_or(0.0, |at| images[at]))), "{window:?}");

            patches.fill_with(|| f32::from(random.i8(..)));
            let (mut expected, mut sums) = (images.clone(), images);
            sources
                .iter()
                .zip(&patches)
                .filter_map(|(at, term)| at.zip(Some(term)))
                .for_each(|(at, term)| expected[at] += term);
            fold(&exec, &window, View::over(&patches, shape), 0, &mut sums).unwrap();
            assert!(sums == expected, "{window:?}");
        }
    }
}
