//! Convolutions of 3 by 3 taps with a quarter of the multiplications.
//!
//! A *tile* is 4 by 4 places, and sees 6 by 6 elements. Those, and each filter's taps, are transformed into 36 *points*.
//! Each point is then a matrix product over the channels, whose lanes are filters and whose columns are tiles. The
//! inputs are transformed once, a band of tiles at a time. A task transforms the weights that it needs just before it uses
//! them, since a program may change them between calls.

mod formulas;
mod stages;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use self::stages::{Inputs, Sums, Weights};
use super::Images;
use super::finish::Output;
use crate::error::Result;
use crate::kernel::matmul::{Outer, OuterKernel, Prefetch, StripReader, Twin};
use crate::kernel::sliding::{Axis, Window};
use crate::kernel::workers::share;
use crate::kernel::{Exec, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{self, BYTES, LANES};

const SIDE: usize = 4;
const TAPS: usize = 9;
const POINTS: usize = 36;
/// The most tiles in a row that are transformed together.
const SEGMENT: usize = 16;

fn knob(name: &str, default: usize) -> usize {
    static ALL: std::sync::LazyLock<Vec<(String, String)>> =
        std::sync::LazyLock::new(|| std::env::vars().filter(|v| v.0.starts_with("K_")).collect());
    ALL.iter().find(|v| v.0 == name).map_or(default, |v| v.1.parse().unwrap())
}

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
        let (row, columns) = (number / self.segments, share(self.columns, self.segments, number % self.segments));
        Segment { image: row / self.rows, row: row % self.rows, columns }
    }

    fn tiles_before(self, segment: usize) -> usize {
        segment / self.segments * self.columns + self.segment(segment).columns.start
    }

    fn tiles_of(self, segments: &Range<usize>) -> usize {
        self.tiles_before(segments.end) - self.tiles_before(segments.start)
    }
}

/// Where the transformed inputs of a block of tiles lie: by slice of the channels, point, tile and channel.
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
        self.slices * POINTS * self.pitch
    }
}

/// Returns whether every sum was finite. If not, the output is wrong.
pub(super) fn run(exec: &Exec, images: Images, kernel: View, output: &Output) -> Result<bool> {
    let ([_, filters, count, _], channels, level) = (output.view.shape(), kernel.shape()[0] / TAPS, exec.level());
    let [columns, rows] = [images.window.x, images.window.y].map(|axis| axis.places.div_ceil(SIDE));
    let grid = Grid { columns, rows, segments: columns.div_ceil(SEGMENT) };
    let (segments, widest) = (count * rows * grid.segments, columns.div_ceil(grid.segments));
    let (outer, threads) = (OuterKernel::at(level), exec.workers.threads_for(usize::MAX)?);
    let together = knob("K_STRIPS", 1) * (1 + usize::from(outer.takes_twins));
    let parts = filters.div_ceil(LANES * together);
    let blocks = segments.div_ceil(knob("K_TILES", 64) / widest);
    let tiles = segments.div_ceil(blocks) * widest;
    // The slices fix the order of each sum, so they depend on the shapes alone.
    let slices = channels.div_ceil(knob("K_DEPTH", 64));
    let depth = channels.div_ceil(slices).next_multiple_of(LANES);
    let records = Records { depth, slices: channels.div_ceil(depth), pitch: ((tiles * depth / LANES) | 1) * LANES };
    let band = (knob("K_BAND", 2048) * 1024 / (4 * records.len())).max((4 * threads).div_ceil(parts));
    let bands = blocks.div_ceil(band);
    let transformed = Scratch::<f32>::new(blocks.div_ceil(bands) * records.len())?;
    let reader = StripReader::new(kernel.dtype(), level);
    let job = Job { window: images.window, kernel, output, grid, records, level, outer, reader };
    let is_finite = AtomicBool::new(true);
    for band in (0..bands).map(|band| share(blocks, bands, band)) {
        let of_block = |block: usize| share(segments, blocks, band.start + block);
        let slots = segments.div_ceil(blocks);
        let pieces = band.len() * slots * records.slices;
        exec.workers.for_ranges(pieces, 32 * widest * depth, |pieces| {
            let mut room = Inputs::room()?;
            for piece in pieces {
                let (slot, slice, block) =
                    (piece % slots, piece / slots % records.slices, piece / slots / records.slices);
                let (own, first) = (of_block(block), slice * depth);
                if slot < own.len() {
                    let at = block * records.len()
                        + slice * POINTS * records.pitch
                        + grid.tiles_of(&(own.start..own.start + slot)) * depth;
                    let (segment, to) = (grid.segment(own.start + slot), transformed.shared_ptr().wrapping_add(at));
                    let some = first..channels.min(first + depth);
                    // SAFETY: the segment's records for this slice lie inside the scratch, and are this piece's alone.
                    let stage = unsafe { Inputs::new(images, channels, some, segment, records, to, &mut room) };
                    vector::select_for_floats(level, stage);
                }
            }
            Ok(())
        })?;
        let cost = POINTS * tiles * channels * together;
        exec.workers.for_ranges_writing(&[output.view], band.len() * parts, cost, |items| {
            for (block, part) in items.map(|item| (item / parts, item % parts)) {
                let own_filters = part * together * LANES..filters.min((part + 1) * together * LANES);
                let inputs = &transformed[block * records.len()..][..records.len()];
                if !job.item(of_block(block), own_filters, inputs)? {
                    is_finite.store(false, Ordering::Relaxed);
                }
            }
            Ok(())
        })?;
        if !is_finite.load(Ordering::Relaxed) {
            return Ok(false);
        }
    }
    Ok(true)
}

struct Job<'a> {
    window: &'a Window,
    kernel: View<'a>,
    output: &'a Output<'a>,
    grid: Grid,
    records: Records,
    level: Level,
    outer: OuterKernel,
    reader: StripReader,
}

impl Job<'_> {
    /// Computes one block of tiles for a few strips of filters. Returns whether the sums were finite.
    fn item(&self, segments: Range<usize>, filters: Range<usize>, inputs: &[f32]) -> Result<bool> {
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
        let twin = Twin { panel: POINTS * panel_len * BYTES, sums: POINTS * sums_len * LANES };
        for (first, inputs) in (0..channels).step_by(depth).zip(inputs.chunks(POINTS * pitch)) {
            let len = depth.min(channels - first);
            for (strip, panels) in panels.chunks_mut(POINTS * panel_len).enumerate() {
                for start in (0..len).step_by(LANES) {
                    let some = TAPS * (first + start)..TAPS * (first + len.min(start + LANES));
                    let rows = self.kernel.narrowed(0, some.clone()).narrowed(1, of_strip(strip));
                    self.reader.read(rows, &mut taps)?;
                    let stage = Weights { rows, taps: &taps[..some.len()], panels: &mut panels[start..], panel_len };
                    vector::select_for_floats(self.level, stage);
                }
            }
            for (point, scalars) in inputs.chunks(pitch).enumerate() {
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
        let (mut room, mut is_finite) = (Sums::room()?, true);
        for (strip, sums) in sums.chunks(POINTS * sums_len).enumerate() {
            for number in segments.clone() {
                let (sums, segment) =
                    (&sums[self.grid.tiles_of(&(segments.start..number))..], self.grid.segment(number));
                // SAFETY: each item goes to one task.
                let stage =
                    unsafe { Sums::new(self.window, self.output, of_strip(strip), segment, sums, sums_len, &mut room) };
                is_finite &= vector::select_for_floats(self.level, stage);
            }
        }
        Ok(is_finite)
    }
}
