//! A convolution as a matrix product whose lanes are places. The kernel is read where it lies, one weight at a time,
//! and the patches exist only as panels that stay in the cache.

use std::ops::Range;

use super::finish::Output;
use super::taps::Taps;
use super::{Images, part_of, shares_places};
use crate::error::Result;
use crate::kernel::matmul::{
    CACHE_WAY_BYTES, DOT_COLUMNS, Ending, Outer, OuterKernel, Prefetch, Rows, RunOuter, RunSpread, Twin, dot_rows,
};
use crate::kernel::sliding::{Axis, Window};
use crate::kernel::{Exec, Path, Scratch, View};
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

/// Up to this many filters read the planes of a window of one tap where they lie.
const MOST_UNCOPIED_FILTERS: usize = 8 * GROUP;
/// The same for tiles of one strip. With more filters, the copy has been measured to pay.
const MOST_SPREAD_FILTERS: usize = 32;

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
        let (blocks, parts) = (vectors.div_ceil(MOST_VECTORS), filters.div_ceil(MOST_FILTERS));
        // Each thread reads all that is not cut, so that should be the smaller of the images and the kernel.
        let has_few_filters = 2 * LANES * vectors >= 3 * filters && vectors * images >= 4 * threads;
        if has_few_filters || shares_places(LANES * vectors, images, threads) {
            return Self { blocks: blocks.next_multiple_of(threads.div_ceil(images)).min(vectors), parts };
        }
        let parts = parts.next_multiple_of(threads.div_ceil(blocks * images)).min(filters.div_ceil(GROUP / 2));
        Self { blocks: blocks.max(threads.div_ceil(parts * images)).min(vectors), parts }
    }
}

pub(super) fn run(exec: &Exec, images: Images, kernel: View, output: &Output) -> Result<()> {
    Path::DirectConvolution.note();
    for_items(exec, images, kernel, output, &|job, image, places, filters| job.item(image, places, filters))
}

/// Computes only the vectors of places that are wanted, and leaves the rest of the output as it is.
pub(super) fn run_where(
    exec: &Exec,
    images: Images,
    kernel: View,
    output: &Output,
    is_wanted: &(dyn Fn(usize, Range<usize>) -> bool + Sync),
) -> Result<()> {
    for_items(exec, images, kernel, output, &|job, image, places, filters| {
        let vectors = places.clone().step_by(LANES).map(|start| start..places.end.min(start + LANES));
        let mut wanted = vectors.filter(|vector| is_wanted(image, vector.clone())).peekable();
        while let Some(mut run) = wanted.next() {
            while let Some(next) = wanted.next_if(|next| next.start == run.end) {
                run.end = next.end;
            }
            Path::DoubtedTiles.note();
            job.item(image, run, filters.clone())?;
        }
        Ok(())
    })
}

/// Takes an image, some of its places and some filters.
type Visit<'a> = &'a (dyn Fn(&Job, usize, Range<usize>, Range<usize>) -> Result<()> + Sync);

fn for_items(exec: &Exec, images: Images, kernel: View, output: &Output, visit: Visit) -> Result<()> {
    let ([places, filters, count, _], depth) = (output.view.shape(), kernel.shape()[0]);
    let (vectors, level) = (places.div_ceil(LANES), exec.level());
    let cost = (vectors * count * filters).saturating_mul(depth + 8);
    let Cuts { blocks, parts } = Cuts::choose(vectors, filters, count, exec.workers.threads_for(cost)?);
    let items = count * blocks * parts;
    let (outer, finishing, spread) =
        (OuterKernel::at(level), OuterKernel::ending_in(level), OuterKernel::spread_at(level));
    let job = Job { images, kernel, output, level, outer, finishing, spread };
    exec.workers.for_ranges_writing(&[output.view], items, cost / items, |own| {
        own.into_iter().try_for_each(|item| {
            let (own_vectors, image) = (part_of(vectors, blocks, item / parts % blocks), item / parts / blocks);
            // Cutting at multiples of two keeps the tiles whole.
            let pairs = part_of(filters.div_ceil(2), parts, item % parts);
            let own_places = LANES * own_vectors.start..places.min(LANES * own_vectors.end);
            visit(&job, image, own_places, 2 * pairs.start..filters.min(2 * pairs.end))
        })
    })
}

struct Job<'a> {
    images: Images<'a>,
    kernel: View<'a>,
    output: &'a Output<'a>,
    level: Level,
    outer: OuterKernel,
    finishing: RunOuter<Rows>,
    spread: Option<RunSpread>,
}

/// One group of filters against the panels of one part of the depth.
struct Pass<'a> {
    /// The first vectors of places, in whole tiles, have no panels. They lie at the start of these.
    planes: &'a [f32],
    lying: usize,
    panels: &'a [Lanes],
    pitch: usize,
    weights: View<'a>,
    /// For each panel, a vector for each filter.
    sums: &'a mut [Lanes],
    accumulate: bool,
}

impl Job<'_> {
    fn panels_in_tile(&self) -> usize {
        1 + usize::from(self.outer.takes_twins)
    }

    /// A window of one tap sees the planes themselves, and few filters do not repay a copy of them.
    fn reads_planes_in_place(&self, filters: usize) -> bool {
        let window @ Window { x, y, z } = self.images.window;
        let is_one_tap = |axis: &Axis| (axis.taps, axis.stride, axis.pad, axis.places) == (1, 1, 0, axis.input);
        [x, y, z].into_iter().all(is_one_tap)
            && match self.spread {
                // That kernel always writes its results, so it must have the whole depth.
                Some(_) => filters <= MOST_SPREAD_FILTERS && self.kernel.shape()[0] <= DEPTH,
                None => filters <= MOST_UNCOPIED_FILTERS,
            }
            && !(4 * window.elements()).is_multiple_of(CACHE_WAY_BYTES)
            && !self.images.rounds
    }

    fn item(&self, image: usize, places: Range<usize>, filters: Range<usize>) -> Result<()> {
        let window = self.images.window;
        let (taps, vectors, whole) = (window.taps(), places.len().div_ceil(LANES), places.len() / LANES);
        let channels = self.kernel.shape()[0] / taps;
        let lying = if self.reads_planes_in_place(filters.len()) { whole - whole % self.panels_in_tile() } else { 0 };
        let starts = places.clone().step_by(LANES).skip(lying);
        let table = Taps::new(self.images, starts.map(|start| start..places.end.min(start + LANES)))?;
        // These cuts fix the order of each sum, so they depend on the shapes alone.
        let step = channels.div_ceil(channels.div_ceil((DEPTH / taps).max(1)));
        let is_deep = (FEWEST_DOTTED..=DEPTH).contains(&(step * taps));
        let dotted = Some(places.len() % LANES).filter(|&rest| rest <= DOT_COLUMNS && is_deep).unwrap_or(0);
        if self.spread.is_some() { Path::SpreadPlanes } else { Path::PlanesInPlace }.note_if(lying > 0);
        Path::DottedPlaces.note_if(dotted > 0);
        // An odd pitch spreads the panels over the sets of the cache.
        let (pitch, keeps_sums) = ((step * taps) | 1, step < channels);
        let (mut panels, mut patches) =
            (Scratch::<Lanes>::new((vectors - lying) * pitch)?, Scratch::new(dotted * DEPTH)?);
        let mut sums = Scratch::<Lanes>::new(vectors * if keeps_sums { filters.len() } else { GROUP })?;
        let mut converted = Scratch::<f32>::new(if self.kernel.has_plain_rows() { 0 } else { GROUP * step * taps })?;
        for first in (0..channels).step_by(step) {
            let (end, plane) = (channels.min(first + step), image * channels);
            let planes = plane + first..plane + end;
            vector::select_for_floats(self.level, Fill { table: &table, planes, panels: &mut panels, pitch });
            let patches = match dotted {
                0 => &[],
                _ => lanes_apart(&panels[(whole - lying) * pitch..][..(end - first) * taps], dotted, &mut patches),
            };
            let planes = &self.images.planes[(plane + first) * window.elements()..];
            let planes = if lying > 0 { &planes[places.start..] } else { &[] };
            for (number, start) in filters.clone().step_by(GROUP).enumerate() {
                let group = start..filters.end.min(start + GROUP);
                let sums = &mut sums[if keeps_sums { number * GROUP * vectors } else { 0 }..][..group.len() * vectors];
                let weights = self.kernel.narrowed(0, first * taps..end * taps).narrowed(1, group.clone());
                let weights = as_floats(weights, &mut converted)?;
                let pass = &mut Pass { planes, lying, panels: &panels, pitch, weights, sums, accumulate: first > 0 };
                // Meanwhile memory fetches what the next panels are made of, or else what the next group writes.
                let coming = part_of(step.min(channels - end), filters.len().div_ceil(GROUP), number);
                let (next_filters, next_places) = match group.end < filters.end {
                    true => (group.end..filters.end.min(group.end + GROUP), places.clone()),
                    false => {
                        (filters.start..filters.end.min(filters.start + GROUP), places.end..places.end + places.len())
                    }
                };
                let request = |panels: Range<usize>| {
                    let some = |all: &Range<usize>| {
                        all.start + all.len() * panels.start / whole..all.start + all.len() * panels.end / whole
                    };
                    match end == channels {
                        // The smaller tiles of one strip request their own output.
                        true if !self.outer.takes_twins => (),
                        true => some(&next_filters)
                            .for_each(|filter| self.output.request([filter, image], next_places.clone())),
                        false => some(&coming).for_each(|later| table.request(plane + end + later)),
                    }
                };
                let rows = (end == channels).then(|| self.output.rows([start, image], places.start));
                // SAFETY: each item goes to one task, and these vectors lie inside its places.
                unsafe { self.multiply(pass, 0..whole, rows, request) };
                match dotted {
                    // SAFETY: there are no rows.
                    0 => unsafe { self.multiply(pass, whole..vectors, None, |_| ()) },
                    _ => self.dot(patches, dotted, weights, &mut pass.sums[whole * group.len()..], first > 0)?,
                }
                if end == channels {
                    let rest = &sums[whole * group.len()..];
                    let close = Close { output: self.output, image, places: places.clone(), filters: group, rest };
                    vector::select_for_floats(self.level, close);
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

    /// Multiplies some panels. With `rows` their sums go there, and are not kept.
    ///
    /// # Safety
    /// The rows have a vector for each of these panels and each filter, which no other task has.
    unsafe fn multiply(&self, pass: &mut Pass, some: Range<usize>, rows: Option<Rows>, before: impl Fn(Range<usize>)) {
        let Pass { planes, lying, panels, pitch, weights, accumulate, .. } = *pass;
        let ([depth, columns, ..], stride) = (weights.shape(), weights.layout.strides[1]);
        assert!(depth <= pitch && (some.end - lying) * pitch <= panels.len() && some.end * columns <= pass.sums.len());
        let plane_len = self.images.window.elements();
        assert!(weights.has_plain_rows() && (lying == 0 || (depth - 1) * plane_len + LANES * lying <= planes.len()));
        let together = self.panels_in_tile();
        for panel in some.clone().step_by(together) {
            let served = panel..some.end.min(panel + together);
            let twin = Twin::in_panel(pitch * BYTES, LANES * columns);
            let (vectors, twin) = match panel.checked_sub(lying) {
                Some(own) => (panels[own * pitch..].as_ptr().cast(), (served.len() > 1).then_some(twin)),
                None => {
                    (planes[LANES * panel..].as_ptr().cast(), Some(Twin { panel: BYTES, pitch: 4 * plane_len, ..twin }))
                }
            };
            before(served);
            let sums = pass.sums[panel * columns..].as_mut_ptr().cast();
            let outer = Outer { vectors, depth, scalars: weights.data, stride, columns, sums, accumulate };
            let prefetch = &mut Prefetch::new(vectors, 0);
            // SAFETY: asserted above, and the caller's promise.
            unsafe {
                match (rows, self.spread.filter(|_| panel < lying)) {
                    (Some(rows), Some(spread)) => spread(outer, 4 * plane_len, &rows.moved(panel, 0)),
                    (Some(rows), None) => (self.finishing)(outer, twin, prefetch, &rows.moved(panel, 0)),
                    (None, _) => self.outer.run(outer, twin, prefetch),
                }
            }
        }
    }
}

/// The weights where they lie, or else converted in `room`.
fn as_floats<'a>(weights: View<'a>, room: &'a mut [f32]) -> Result<View<'a>> {
    if weights.has_plain_rows() {
        return Ok(weights);
    }
    let floats = &mut room[..weights.layout.elements()];
    floats
        .chunks_mut(weights.shape()[0])
        .enumerate()
        .try_for_each(|(row, floats)| weights.read([row, 0, 0], 0, floats))?;
    Ok(View::over(floats, weights.shape()))
}

/// The first lanes of a panel one after another, each padded with zeros to whole vectors.
fn lanes_apart<'a>(panel: &[Lanes], count: usize, room: &'a mut [f32]) -> &'a [f32] {
    let padded = panel.len().next_multiple_of(LANES);
    for (lane, patch) in room[..count * padded].chunks_mut(padded).enumerate() {
        patch[panel.len()..].fill(0.0);
        patch.iter_mut().zip(panel).for_each(|(element, lanes)| *element = lanes[lane]);
    }
    &room[..count * padded]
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

/// Ends the runs of a group, whose whole vectors have been written.
struct Close<'a> {
    output: &'a Output<'a>,
    image: usize,
    places: Range<usize>,
    filters: Range<usize>,
    /// For each filter, the sums of the places after those, if there are any.
    rest: &'a [Lanes],
}

impl Selector for Close<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                for (column, filter) in self.filters.clone().enumerate() {
                    // SAFETY: each item goes to one task.
                    let run = unsafe { self.output.run([filter, self.image], self.places.clone()) };
                    if let Some(sums) = self.rest.get(column) {
                        run.put(self.places.len() / LANES * LANES, V::from_floats(sums));
                    }
                    run.close();
                }
            },
        )
    }
}
