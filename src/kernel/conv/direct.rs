//! A convolution as a matrix product whose lanes are places. The kernel is read where it lies, one weight at a time,
//! and the patches exist only as panels that stay in the cache.

use std::ops::Range;

use super::finish::Output;
use super::taps::Taps;
use super::{Images, part_of, shares_places};
use crate::error::Result;
use crate::kernel::matmul::{DOT_COLUMNS, Outer, OuterKernel, Prefetch, Twin, dot_rows};
use crate::kernel::{Exec, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{self, BYTES, LANES, Selector, Vector};

/// The vectors of a panel, unless one channel has more taps. It fills half of L1.
const DEPTH: usize = 256;
/// Filters that pass over a panel together: whole tiles of every kernel.
const GROUP: usize = 24;
/// Bounds the sums that a task keeps from one part of the depth to the next.
const MOST_FILTERS: usize = 16 * GROUP;
const MOST_VECTORS: usize = 16;
/// From this depth on, a few places that would leave a vector nearly empty are better dotted with the filters.
const FEWEST_DOTTED: usize = 64;

type Lanes = [f32; LANES];

/// How the output is cut. Each item is one block of places in one image, and one part of the filters.
#[derive(Clone, Copy)]
struct Cuts {
    /// In each image.
    blocks: usize,
    parts: usize,
}

impl Cuts {
    /// Places are cut first where there are many, since every part of the filters fills the panels again.
    fn choose(vectors: usize, filters: usize, images: usize, threads: usize) -> Self {
        let (blocks, parts) =
            (vectors.div_ceil(super::knob("K_VECTORS", MOST_VECTORS)), filters.div_ceil(MOST_FILTERS));
        if shares_places(LANES * vectors, images, threads) {
            return Self { blocks: blocks.next_multiple_of(threads.div_ceil(images)).min(vectors), parts };
        }
        let parts = parts.next_multiple_of(threads.div_ceil(blocks * images)).min(filters.div_ceil(GROUP / 2));
        Self { blocks: blocks.max(threads.div_ceil(parts * images)).min(vectors), parts }
    }
}

pub(super) fn run(exec: &Exec, images: Images, kernel: View, output: &Output) -> Result<()> {
    let ([places, filters, count, _], depth) = (output.view.shape(), kernel.shape()[0]);
    let (vectors, level) = (places.div_ceil(LANES), exec.level());
    let cost = (vectors * count * filters).saturating_mul(depth + 8);
    let Cuts { blocks, parts } = Cuts::choose(vectors, filters, count, exec.workers.threads_for(cost)?);
    let items = count * blocks * parts;
    let job = Job { images, kernel, output, level, outer: OuterKernel::at(level) };
    exec.workers.for_ranges_writing(&[output.view], items, cost / items, |own| {
        own.into_iter().try_for_each(|item| {
            let (own_vectors, image) = (part_of(vectors, blocks, item / parts % blocks), item / parts / blocks);
            // Cutting at multiples of two keeps the tiles whole.
            let pairs = part_of(filters.div_ceil(2), parts, item % parts);
            let own_places = LANES * own_vectors.start..places.min(LANES * own_vectors.end);
            job.item(image, own_places, 2 * pairs.start..filters.min(2 * pairs.end))
        })
    })
}

struct Job<'a> {
    images: Images<'a>,
    kernel: View<'a>,
    output: &'a Output<'a>,
    level: Level,
    outer: OuterKernel,
}

impl Job<'_> {
    fn item(&self, image: usize, places: Range<usize>, filters: Range<usize>) -> Result<()> {
        let (taps, vectors) = (self.images.window.taps(), places.len().div_ceil(LANES));
        let channels = self.kernel.shape()[0] / taps;
        let starts = places.clone().step_by(LANES);
        let table = Taps::new(self.images, starts.map(|start| start..places.end.min(start + LANES)))?;
        // These cuts fix the order of each sum, so they depend on the shapes alone.
        let step = channels.div_ceil(channels.div_ceil((DEPTH / taps).max(1)));
        // An odd pitch spreads the panels over the sets of the cache.
        let (pitch, keeps_sums) = ((step * taps) | 1, step < channels);
        let mut panels = Scratch::<Lanes>::new(vectors * pitch)?;
        let mut sums = Scratch::<Lanes>::new(vectors * if keeps_sums { filters.len() } else { GROUP })?;
        let mut converted = Scratch::<f32>::new(if self.kernel.has_plain_rows() { 0 } else { GROUP * step * taps })?;
        let is_deep = (FEWEST_DOTTED..=DEPTH).contains(&(step * taps)) && super::knob("K_DOT", 1) == 1;
        let dotted = Some(places.len() % LANES).filter(|&rest| rest <= DOT_COLUMNS && is_deep).unwrap_or(0);
        let (whole, mut patches) = (vectors - usize::from(dotted > 0), Scratch::<f32>::new(dotted * DEPTH)?);
        for first in (0..channels).step_by(step) {
            let (end, planes) = (channels.min(first + step), image * channels);
            let planes = planes + first..planes + end;
            vector::select_for_floats(self.level, Fill { table: &table, planes, panels: &mut panels, pitch });
            let (panels, last) = panels.split_at(whole * pitch);
            let (depth, padded) = ((end - first) * taps, ((end - first) * taps).next_multiple_of(LANES));
            let patches = &mut patches[..dotted * padded];
            for (lane, patch) in patches.chunks_mut(padded).enumerate() {
                patch[depth..].fill(0.0);
                patch.iter_mut().zip(&last[..depth]).for_each(|(element, lanes)| *element = lanes[lane]);
            }
            for start in filters.clone().step_by(GROUP) {
                let group = start..filters.end.min(start + GROUP);
                let kept = if keeps_sums { (start - filters.start) * vectors } else { 0 };
                let sums = &mut sums[kept..][..group.len() * vectors];
                let mut weights = self.kernel.narrowed(0, first * taps..end * taps).narrowed(1, group.clone());
                if !weights.has_plain_rows() {
                    let floats = &mut converted[..weights.layout.elements()];
                    let mut rows = floats.chunks_mut(weights.shape()[0]).enumerate();
                    rows.try_for_each(|(row, floats)| weights.read([row, 0, 0], 0, floats))?;
                    weights = View::over(floats, weights.shape());
                }
                // While the panels are multiplied, memory fetches the output and what the next panels are made of.
                let (groups, number) = (filters.len().div_ceil(GROUP), (start - filters.start) / GROUP);
                let coming = part_of(step.min(channels - end), groups, number);
                let request = |panels: Range<usize>| {
                    let some = |all: Range<usize>| {
                        all.start + all.len() * panels.start / whole..all.start + all.len() * panels.end / whole
                    };
                    match end == channels {
                        true => {
                            some(group.clone()).for_each(|filter| self.output.request([filter, image], places.clone()))
                        }
                        false => some(coming.clone()).for_each(|plane| table.request(image * channels + end + plane)),
                    }
                };
                let (of_panels, of_patches) = sums.split_at_mut(whole * group.len());
                self.multiply(panels, pitch, weights, of_panels, first > 0, request);
                if dotted > 0 {
                    self.dot(patches, dotted, weights, of_patches, first > 0)?;
                }
                if end == channels {
                    let write = Write { output: self.output, image, places: places.clone(), filters: group, sums };
                    vector::select_for_floats(self.level, write);
                }
            }
        }
        Ok(())
    }

    /// `sums` has a vector for each row of the weights, and the patches go to its first lanes.
    fn dot(&self, patches: &[f32], count: usize, weights: View, sums: &mut [Lanes], accumulate: bool) -> Result<()> {
        let mut dots = [[0.0; LANES]; GROUP.div_ceil(LANES) * DOT_COLUMNS];
        dot_rows(self.level, weights, patches, &mut dots)?;
        for (row, sums) in sums.iter_mut().enumerate() {
            for (sum, dots) in sums.iter_mut().zip(&dots[row / LANES * count..][..count]) {
                *sum = dots[row % LANES] + if accumulate { *sum } else { -0.0 };
            }
        }
        Ok(())
    }

    /// For each panel, `sums` has a vector for each row of the weights.
    fn multiply(
        &self,
        panels: &[Lanes],
        pitch: usize,
        weights: View,
        sums: &mut [Lanes],
        accumulate: bool,
        before: impl Fn(Range<usize>),
    ) {
        let ([depth, columns, ..], stride) = (weights.shape(), weights.layout.strides[1]);
        let (count, together) = (sums.len() / columns, 1 + usize::from(self.outer.takes_twins));
        assert!(depth <= pitch && count * pitch <= panels.len() && weights.has_plain_rows());
        for panel in (0..count).step_by(together) {
            before(panel..count.min(panel + together));
            let (vectors, sums) =
                (panels[panel * pitch..].as_ptr().cast(), sums[panel * columns..].as_mut_ptr().cast());
            let outer = Outer { vectors, depth, scalars: weights.data, stride, columns, sums, accumulate };
            let twin = Twin { panel: pitch * BYTES, sums: LANES * columns };
            let twin = (together > 1 && panel + 1 < count).then_some(twin);
            // SAFETY: the panels and the weights have this depth, and the sums have every column of each panel.
            unsafe { self.outer.run(outer, twin, &mut Prefetch::new(vectors, 0)) };
        }
    }
}

/// Makes a panel for each vector of the table, from some planes.
struct Fill<'a> {
    table: &'a Taps<'a>,
    planes: Range<usize>,
    panels: &'a mut [Lanes],
    pitch: usize,
}

impl Selector for Fill<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || self.table.fill::<V>(self.planes, self.panels, self.pitch),
        )
    }
}

/// Moves the sums of an item's group to the output.
struct Write<'a> {
    output: &'a Output<'a>,
    image: usize,
    places: Range<usize>,
    filters: Range<usize>,
    sums: &'a [Lanes],
}

impl Selector for Write<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                assert!(self.places.len().div_ceil(LANES) * self.filters.len() <= self.sums.len());
                for (column, filter) in self.filters.clone().enumerate() {
                    // SAFETY: each item goes to one task.
                    let run = unsafe { self.output.run([filter, self.image], self.places.clone()) };
                    let sums = self.sums[column..].as_ptr();
                    // SAFETY: each vector of places has a sum for each filter.
                    run.put_all(inlined!(|vector: usize| unsafe {
                        V::load(sums.add(vector * self.filters.len()).cast())
                    }));
                    run.close();
                }
            },
        )
    }
}
