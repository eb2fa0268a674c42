//! Convolutions of 3 by 3 taps with a quarter of the multiplications.
//!
//! A *tile* is 4 by 4 places, and sees 6 by 6 elements. Those, and each filter's taps, are transformed into 36 *points*.
//! Each point is then a matrix product over the channels, whose lanes are filters and whose columns are tiles. A task
//! transforms the weights that it needs just before it uses them, since a program may change them between calls.
//!
//! The places of a tile share their rounding errors, so a tile in which that matters is computed again directly.

mod formulas;
mod guard;
mod stages;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::guard::{Guard, Margins, Tolerance};
use self::stages::{Inputs, Sums, Weights};
use super::finish::Output;
use super::{Images, direct, part_of};
use crate::error::Result;
use crate::kernel::matmul::{Outer, OuterKernel, Prefetch, StripReader, Twin};
use crate::kernel::sliding::{Axis, Window};
use crate::kernel::{Exec, Path, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{self, BYTES, LANES};

const SIDE: usize = 4;
const TAPS: usize = 9;
const POINTS: usize = 36;
/// The most tiles in a row that are transformed together.
const SEGMENT: usize = 16;
/// The tiles of a block share each transform of the weights, and their sums stay in L2.
const MOST_TILES: usize = 64;
/// The channels whose transformed weights stay in L2.
const SLICE: usize = 64;
/// Bounds the transformed inputs of a task, and those of a band unless the threads need more.
const MOST_PRIVATE_BYTES: usize = 4 << 20;
/// With fewer filters to serve, transforming the inputs again would take too much of a task's time.
const FEWEST_PRIVATE_RUNS: usize = 4;

type Lanes = [f32; LANES];

/// Whether the method applies, and is expected to take clearly less time than the direct one.
pub(super) fn pays(window: &Window, channels: usize, filters: usize, images: usize) -> bool {
    let Window { x, y, z } = window;
    let slides = |axis: &Axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1);
    if !(slides(x) && slides(y) && (z.input, z.taps, z.places, z.pad) == (1, 1, 1, 0) && channels >= LANES) {
        return false;
    }
    // In multiplications of vectors. Transforming takes about 20 for each plane of a tile, and 8 for each set of taps.
    let (channels, lanes) = (channels as f64, filters.next_multiple_of(LANES) as f64);
    let tiles = (x.places.div_ceil(SIDE) * y.places.div_ceil(SIDE) * images) as f64;
    let own = channels * lanes * (8.0 + tiles * POINTS as f64 / LANES as f64) + 20.0 * tiles * (channels + lanes);
    own < 0.8 * channels * filters as f64 * (TAPS * window.places().div_ceil(LANES) * images) as f64
}

/// All tiles, as numbered *segments* of their rows.
#[derive(Clone, Copy)]
struct Grid {
    columns: usize,
    rows: usize,
    /// In each row.
    segments: usize,
}

struct Segment {
    image: usize,
    row: usize,
    columns: Range<usize>,
}

impl Grid {
    fn segment(self, number: usize) -> Segment {
        let (row, columns) = (number / self.segments, part_of(self.columns, self.segments, number % self.segments));
        Segment { image: row / self.rows, row: row % self.rows, columns }
    }

    fn tiles_before(self, segment: usize) -> usize {
        segment / self.segments * self.columns + self.segment(segment).columns.start
    }

    fn tiles_of(self, segments: &Range<usize>) -> usize {
        self.tiles_before(segments.end) - self.tiles_before(segments.start)
    }
}

/// Where the transformed inputs of a block of tiles lie: by slice of the channels, point, tile and channel. Each slice
/// ends with the [`Margins`] of the tiles.
#[derive(Clone, Copy)]
struct Records {
    /// Channels in a slice.
    depth: usize,
    slices: usize,
    /// Floats from one point to the next: an odd number of vectors, which spreads the points over the sets of the cache.
    pitch: usize,
}

impl Records {
    fn len(self) -> usize {
        self.slices * self.slice_len()
    }

    fn slice_len(self) -> usize {
        self.margins_at(MOST_TILES)
    }

    /// In a slice.
    fn margins_at(self, tile: usize) -> usize {
        POINTS * self.pitch + tile * size_of::<Margins>() / 4
    }
}

/// How the output is cut: the tiles into blocks, and the filters into parts.
#[derive(Clone, Copy)]
struct Cuts {
    blocks: usize,
    parts: usize,
    /// Whether each task transforms its own inputs. That repeats the work for each part, but no core reads what another
    /// has written.
    is_private: bool,
}

impl Cuts {
    /// A block is whole segments of up to `widest` tiles, and a part is whole `runs` of filters.
    fn choose(segments: usize, widest: usize, channels: usize, runs: usize, threads: usize) -> Self {
        let blocks = segments.div_ceil(MOST_TILES / widest);
        let is_small = segments.div_ceil(blocks) * widest * channels * POINTS * 4 <= MOST_PRIVATE_BYTES;
        let parts = threads.div_ceil(blocks);
        match is_small && (parts == 1 || runs >= FEWEST_PRIVATE_RUNS * parts) {
            true => {
                Self { blocks: blocks.next_multiple_of(threads.div_ceil(parts)).min(segments), parts, is_private: true }
            }
            false => Self { blocks, parts: runs, is_private: false },
        }
    }
}

pub(super) fn run(exec: &Exec, images: Images, kernel: View, output: &Output) -> Result<()> {
    let guard = run_tiles(exec, images, kernel, output)?;
    match guard.marked() {
        0 => Ok(()),
        _ => direct::run_where(exec, images, kernel, output, &|image, places| guard.has_marked(image, places)),
    }
}

/// Writes all of the output, which may be wrong in the tiles that the guard has marked.
fn run_tiles<'a>(exec: &Exec, images: Images<'a>, kernel: View<'a>, output: &Output) -> Result<Guard<'a>> {
    let ([_, filters, count, _], channels, level) = (output.view.shape(), kernel.shape()[0] / TAPS, exec.level());
    let [columns, rows] = [images.window.x, images.window.y].map(|axis| axis.places.div_ceil(SIDE));
    let grid = Grid { columns, rows, segments: columns.div_ceil(SEGMENT) };
    let (segments, widest) = (count * rows * grid.segments, columns.div_ceil(grid.segments));
    let (outer, threads) = (OuterKernel::at(level), exec.workers.threads_for(usize::MAX)?);
    let together = LANES * (1 + usize::from(outer.takes_twins));
    let runs = filters.div_ceil(together);
    let Cuts { blocks, parts, is_private } = Cuts::choose(segments, widest, channels, runs, threads);
    let (slots, reader) = (segments.div_ceil(blocks), StripReader::new(kernel.dtype(), level));
    // The slices fix the order of each sum, so they depend on the shapes alone.
    let depth = channels.div_ceil(channels.div_ceil(SLICE)).next_multiple_of(LANES);
    let pitch = ((slots * widest * depth / LANES) | 1) * LANES;
    let records = Records { depth, slices: channels.div_ceil(depth), pitch };
    let guard = Guard::new(images, kernel, grid, count)?;
    let job = Job { images, kernel, output, guard: &guard, grid, records, level, outer, reader };
    let cost = POINTS * slots * widest * channels * filters / parts / LANES;
    let multiply = |block: usize, part: usize, inputs: &[f32]| {
        part_of(runs, parts, part).try_for_each(|run| {
            let own_filters = run * together..filters.min((run + 1) * together);
            job.item(part_of(segments, blocks, block), own_filters, inputs)
        })
    };
    if is_private { Path::PrivateWinograd } else { Path::SharedWinograd }.note();
    if is_private {
        exec.workers.for_ranges_writing(&[output.view], blocks * parts, cost, |items| {
            let inputs = Scratch::<f32>::new(records.len())?;
            items.map(|item| (item / parts, item % parts)).try_for_each(|(block, part)| {
                let own = part_of(segments, blocks, block);
                // SAFETY: the scratch has room for a block, and is this task's.
                own.clone().try_for_each(|one| unsafe {
                    job.transform(own.start, one, 0..records.slices, inputs.shared_ptr())
                })?;
                multiply(block, part, &inputs)
            })
        })?;
        return Ok(guard);
    }
    let bands = blocks.div_ceil((MOST_PRIVATE_BYTES / (4 * records.len())).max(threads.div_ceil(parts)));
    let inputs = Scratch::<f32>::new(blocks.div_ceil(bands) * records.len())?;
    for band in (0..bands).map(|band| part_of(blocks, bands, band)) {
        exec.workers.for_ranges(band.len() * slots * records.slices, 32 * widest * depth, |pieces| {
            pieces.into_iter().try_for_each(|piece| {
                let (slot, slice, block) =
                    (piece % slots, piece / slots % records.slices, piece / slots / records.slices);
                let (own, to) = (
                    part_of(segments, blocks, band.start + block),
                    inputs.shared_ptr().wrapping_add(block * records.len()),
                );
                // SAFETY: the scratch has room for the band's blocks, and each slice of a segment goes to one task.
                own.clone()
                    .nth(slot)
                    .map_or(Ok(()), |one| unsafe { job.transform(own.start, one, slice..slice + 1, to) })
            })
        })?;
        exec.workers.for_ranges_writing(&[output.view], band.len() * parts, cost, |items| {
            items.map(|item| (item / parts, item % parts)).try_for_each(|(block, part)| {
                multiply(band.start + block, part, &inputs[block * records.len()..][..records.len()])
            })
        })?;
    }
    Ok(guard)
}

struct Job<'a> {
    images: Images<'a>,
    kernel: View<'a>,
    output: &'a Output<'a>,
    guard: &'a Guard<'a>,
    grid: Grid,
    records: Records,
    level: Level,
    outer: OuterKernel,
    reader: StripReader,
}

impl Job<'_> {
    /// Makes some slices of the records of a segment, in the block that starts with segment `first`.
    ///
    /// # Safety
    /// `block` has room for the block's records, and no other task has these.
    unsafe fn transform(&self, first: usize, segment: usize, slices: Range<usize>, block: *mut f32) -> Result<()> {
        let (records @ Records { depth, .. }, channels) = (self.records, self.kernel.shape()[0] / TAPS);
        let (mut room, before) = (Inputs::room()?, self.grid.tiles_of(&(first..segment)));
        for slice in slices {
            let (some, segment) = (slice * depth..channels.min((slice + 1) * depth), self.grid.segment(segment));
            let start = block.wrapping_add(slice * records.slice_len());
            let to = (start.wrapping_add(before * depth), start.wrapping_add(records.margins_at(before)).cast());
            // SAFETY: the caller's promise.
            let stage = unsafe { Inputs::new(self.images, channels, some, segment, records, to, &mut room) };
            vector::select_for_floats(self.level, stage);
        }
        Ok(())
    }

    /// Computes one block of tiles for a few strips of filters.
    fn item(&self, segments: Range<usize>, filters: Range<usize>, inputs: &[f32]) -> Result<()> {
        let (Records { depth, pitch, .. }, channels) = (self.records, self.kernel.shape()[0] / TAPS);
        let (tiles, strips) = (self.grid.tiles_of(&segments), filters.len().div_ceil(LANES));
        let of_strip =
            |strip: usize| filters.start + strip * LANES..filters.end.min(filters.start + (strip + 1) * LANES);
        // Both are kept by strip and point, at odd pitches.
        let (panel_len, sums_len) = (depth | 1, tiles | 1);
        let mut panels = Scratch::<Lanes>::new(strips * POINTS * panel_len)?;
        let mut sums = Scratch::<Lanes>::new(strips * POINTS * sums_len)?;
        let mut taps = Scratch::<Lanes>::new(LANES * TAPS)?;
        let together = 1 + usize::from(self.outer.takes_twins);
        let twin = Twin::in_panel(POINTS * panel_len * BYTES, POINTS * sums_len * LANES);
        let (slices, mut tolerances) = (inputs.chunks(self.records.slice_len()), [[0.0; LANES]; 2]);
        if filters.start == 0 {
            for (tile, number) in (0..tiles).zip(self.grid.tiles_before(segments.start)..) {
                let at = self.records.margins_at(tile);
                self.guard.check_inputs(number, slices.clone().map(|slice| slice[at..].as_chunks().0[0]));
            }
        }
        for (first, inputs) in (0..channels).step_by(depth).zip(slices) {
            let len = depth.min(channels - first);
            for (strip, panels) in panels.chunks_mut(POINTS * panel_len).enumerate() {
                for start in (0..len).step_by(LANES) {
                    let some = TAPS * (first + start)..TAPS * (first + len.min(start + LANES));
                    let rows = self.kernel.narrowed(0, some.clone()).narrowed(1, of_strip(strip));
                    self.reader.read(rows, &mut taps)?;
                    if some.start == 0 {
                        tolerances[strip] = vector::select_for_floats(self.level, Tolerance(&taps[..some.len()]));
                    }
                    let stage = Weights { rows, taps: &taps[..some.len()], panels: &mut panels[start..], panel_len };
                    vector::select_for_floats(self.level, stage);
                }
            }
            for (point, scalars) in inputs.chunks(pitch).take(POINTS).enumerate() {
                let mut prefetch = Prefetch::new(scalars.as_ptr().cast(), 0);
                for strip in (0..strips).step_by(together) {
                    let outer = Outer {
                        vectors: panels[(strip * POINTS + point) * panel_len..].as_ptr().cast(),
                        depth: len,
                        scalars: scalars.as_ptr().cast(),
                        stride: 4 * depth,
                        columns: tiles,
                        sums: sums[(strip * POINTS + point) * sums_len..].as_mut_ptr().cast(),
                        accumulate: first > 0,
                    };
                    let twin = (together > 1 && strip + 1 < strips).then_some(twin);
                    // SAFETY: each point of each strip has a panel of this depth, and a record and a sum for each tile.
                    unsafe { self.outer.run(outer, twin, &mut prefetch) };
                }
            }
        }
        let mut room = Sums::room()?;
        for (strip, sums) in sums.chunks(POINTS * sums_len).enumerate() {
            for number in segments.clone() {
                let (sums, segment) =
                    (&sums[self.grid.tiles_of(&(segments.start..number))..], self.grid.segment(number));
                // SAFETY: each item goes to one task.
                let stage =
                    unsafe { Sums::new(self, of_strip(strip), tolerances[strip], segment, sums, sums_len, &mut room) };
                vector::select_for_floats(self.level, stage)?;
            }
        }
        Ok(())
    }
}
