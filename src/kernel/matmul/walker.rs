//! Walks one task's blocks of the output in an order that suits the caches.

use std::ops::Range;

use super::blocking::{self, MOST_STRIPS};
use super::driver::{Ready, Records};
use super::ending::{Addends, Ending};
use super::engine::{Engine, LONG_STREAM_COLUMNS, LONG_STREAM_STRIPS, Prefetch, STREAMS, Strip, Tile, Twin};
use super::outer::Outer;
use super::weights::{STRIP, Weights};
use super::{Column, Gate, Product, Run, SLICE};
use crate::error::Result;
use crate::kernel::{Path, RawView, Scratch, Term, View};
use crate::simd::prefetch;

/// Columns that are multiplied between two requests for their output: whole tiles of every kernel.
const PACED_COLUMNS: usize = 24;
/// Inputs of this size stay in L2, however often the strips pass over them.
const CACHED_INPUT_BYTES: usize = 384 << 10;

/// Some columns of a run.
pub struct Job<'a> {
    pub run: &'a Run,
    pub columns: Range<usize>,
}

/// One task's way through its blocks of one product.
pub struct Walker<'a> {
    product: &'a Product<'a>,
    engine: &'a dyn Engine,
    records: Records,
    panel_depth: usize,
    panel_bytes: usize,
    /// One for each strip that the engine multiplies at once. Direct products need none.
    panels: Option<Scratch<u8>>,
}

impl<'a> Walker<'a> {
    pub fn new(Ready { product, engine, records }: Ready<'a>) -> Self {
        let ((panel_slices, slice_bytes), slices) = (engine.panel_size(), product.weights.shape()[0].div_ceil(SLICE));
        let (panel_depth, panel_bytes) =
            (SLICE * slices.div_ceil(slices.div_ceil(panel_slices)), panel_slices * slice_bytes);
        Self { product, engine, records, panel_depth, panel_bytes, panels: None }
    }

    /// The floats that [`Self::compute`] needs for jobs of up to `columns`: the sums of a block, or three with a gate.
    pub fn room_for(&self, columns: usize) -> usize {
        let vectors = (LONG_STREAM_STRIPS * LONG_STREAM_COLUMNS).max(MOST_STRIPS.max(STREAMS) * columns);
        STRIP * vectors * if self.product.gate.is_some() { 3 } else { 1 }
    }

    /// Computes and writes some strips of a job, a block at a time.
    ///
    /// # Safety
    /// No other task has these strips of these columns.
    pub unsafe fn compute(&mut self, job: &Job, mut strips: Range<usize>, room: &mut [f32]) -> Result<()> {
        let (product, is_direct) = (self.product, self.engine.is_direct(job.run.columns.len()));
        let columns = &product.columns[job.columns.clone()];
        let addends = if is_direct { None } else { self.engine.finishing().and_then(|_| product.addends(columns)) };
        let most = if is_direct { self.direct_strips(job) } else { self.panel_strips(job, addends) };
        while !strips.is_empty() {
            let left = strips.len();
            let together = if is_direct { left.div_ceil(left.div_ceil(most)) } else { left.min(most) };
            let rows = strips.start * STRIP..product.weights.shape()[1].min((strips.start + together) * STRIP);
            let ending = addends.filter(|_| rows.len() == together * STRIP).map(|all| all.moved(strips.start, 0));
            strips.start += together;
            let (sums, spare) = room.split_at_mut(together * STRIP * columns.len());
            // SAFETY: the caller's promise.
            unsafe {
                match product.gate {
                    Some(Gate { weights: other, combine }) => {
                        let (gate, up) = spare[..2 * sums.len()].split_at_mut(sums.len());
                        self.block(product.weights, job, rows.clone(), gate, None)?;
                        self.block(other, job, rows.clone(), up, None)?;
                        combine(gate, up, sums);
                    }
                    None => self.block(product.weights, job, rows.clone(), sums, ending)?,
                }
                match ending {
                    Some(_) => product.write_after_addends(columns, rows, sums.as_chunks_mut().0)?,
                    None => product.write(columns, rows, sums.as_chunks_mut().0)?,
                }
            }
        }
        Ok(())
    }

    /// The most strips in a block of a direct product.
    fn direct_strips(&self, job: &Job) -> usize {
        let has_long_streams = self.engine.reads_long_streams() && !self.product.weights.interleaved;
        if has_long_streams && job.columns.len() <= LONG_STREAM_COLUMNS { LONG_STREAM_STRIPS } else { STREAMS }
    }

    /// The same for panels. Several strips share their fetches of the inputs, and their runs of the output. Neither matters
    /// if the inputs stay cached and the tiles write their own results.
    fn panel_strips(&self, job: &Job, addends: Option<Addends>) -> usize {
        let (columns, takes_twins) = (job.columns.len(), self.engine.takes_twins());
        let are_cached = 4 * columns * self.product.weights.shape()[0] <= CACHED_INPUT_BYTES;
        match are_cached && addends.is_some_and(|addends| addends.writes) {
            true => blocking::tile_strips(columns, takes_twins),
            false => blocking::block_strips(columns, takes_twins),
        }
    }

    /// Fills `sums`, which start on a cache line, with a vector for each column of each strip. An `ending` is for
    /// these rows, which are whole strips, and may take the results instead.
    ///
    /// # Safety
    /// With an ending, no other task has these rows of the job's columns.
    unsafe fn block(
        &mut self,
        weights: Weights<View>,
        job: &Job,
        rows: Range<usize>,
        sums: &mut [f32],
        ending: Option<Addends>,
    ) -> Result<()> {
        let engine = self.engine;
        let (depth, columns) = (weights.shape()[0], job.columns.len());
        let restored = (weights.interleaved && engine.packing().kind.is_none())
            .then(|| weights.rows(job.run.matrix, rows.clone()));
        let (block, interleaved) = match &restored {
            Some(restored) => {
                Path::RestoredStrips.note();
                (restored.as_ref().map_err(Clone::clone)?.view(), false)
            }
            None => (weights.stored_rows(job.run.matrix, rows.clone()), weights.interleaved),
        };
        let (block, records @ Records { column_stride, slice_stride, .. }) =
            (Strip { rows: block, interleaved }, self.records);
        let (inputs, sums) = (records.at(0, job.columns.start), sums.as_mut_ptr());
        let (weights, prefetch) = (block.rows.data, Prefetch::new(block.rows.data, 0));
        let mut tile = Tile {
            weights,
            depth,
            inputs,
            column_stride,
            slice_stride,
            columns,
            sums,
            accumulate: false,
            prefetch,
            twin: None,
        };
        let is_direct = engine.is_direct(job.run.columns.len());
        if cfg!(test) {
            engine.path(is_direct, interleaved).note();
        }
        if is_direct {
            // SAFETY: the records cover the job's columns at every depth, and the sums cover the block.
            return unsafe { engine.multiply_directly(&block, &mut tile) };
        }
        tile.prefetch = self.prefetch(&block, columns);
        let (strips, together) = (rows.len().div_ceil(STRIP), 1 + usize::from(engine.takes_twins()));
        let panels = match &mut self.panels {
            Some(panels) => panels,
            none => none.insert(Scratch::new(together * self.panel_bytes)?),
        };
        for start in (0..depth).step_by(self.panel_depth) {
            (tile.depth, tile.accumulate) = (self.panel_depth.min(depth - start), start > 0);
            let (mut unpacked, finishing) =
                (block.each(), engine.finishing().zip(ending).filter(|_| start + tile.depth == depth));
            for index in (0..strips).step_by(together) {
                for (panel, strip) in panels.chunks_mut(self.panel_bytes).zip(&mut unpacked) {
                    engine.unpack(&strip, start..start + tile.depth, panel)?;
                }
                let served = index..strips.min(index + together);
                tile.twin = (served.len() > 1).then_some(Twin::in_panel(self.panel_bytes, STRIP * columns));
                Path::AddedInTiles.note_if(finishing.is_some());
                Path::TwoStrips.note_if(tile.twin.is_some());
                tile.weights = panels.as_ptr();
                for first in (0..columns).step_by(PACED_COLUMNS) {
                    tile.columns = PACED_COLUMNS.min(columns - first);
                    tile.inputs = records.at(start / SLICE, job.columns.start + first);
                    tile.sums = sums.wrapping_add(STRIP * (index * columns + first));
                    if start == 0 && ending.is_none() {
                        let paced = &self.product.columns[job.columns.start + first..][..tile.columns];
                        request_output(self.product, paced, rows.start + index * STRIP, served.len());
                    }
                    // SAFETY: as above, the panels were just unpacked for this depth, and the ending covers the block.
                    unsafe {
                        match finishing {
                            Some((run, ending)) => {
                                run(Outer::of(&tile), tile.twin, &mut tile.prefetch, &ending.moved(index, first))
                            }
                            None => engine.multiply(&mut tile),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Requests the memory that follows, which holds the next panel or the next block if the rows are adjacent.
    fn prefetch(&self, block: &Strip, columns: usize) -> Prefetch {
        let ([depth, rows, ..], dtype, start) = (block.rows.shape(), block.rows.dtype(), block.rows.data);
        let row_bytes = dtype.row_bytes(depth);
        if block.rows.layout.strides[1] != row_bytes {
            return Prefetch::new(start, 0);
        }
        let lead =
            if block.interleaved && rows == STRIP { dtype.row_bytes(self.panel_depth.min(depth)) } else { row_bytes };
        let pieces = (0..depth).step_by(self.panel_depth).map(|start| self.panel_depth.min(depth - start));
        let advances: usize = pieces.map(|depth| self.engine.prefetches(depth, columns, rows > STRIP)).sum();
        Prefetch::new(start.wrapping_add(rows * lead), (STRIP * row_bytes).div_ceil(advances.max(1)))
    }
}

/// Fetches what [`Product::write`] will touch for some strips from `row` on. The lines are too far apart for the CPU to foresee.
fn request_output(product: &Product, columns: &[Column], row: usize, strips: usize) {
    let request = |view: RawView, fetch: fn(*const u8)| {
        let [step, strides @ ..] = view.layout.strides;
        for [i1, i2, i3] in columns.iter().map(|column| column.output) {
            let start = view.data.wrapping_add(row * step + i1 * strides[0] + i2 * strides[1] + i3 * strides[2]);
            (0..strips).for_each(|strip| fetch(start.wrapping_add(strip * STRIP * step)));
        }
    };
    request(product.output, prefetch::to_write);
    for term in product.epilogue.terms() {
        // A bias stays in the cache.
        if let Term::View(term) = term
            && term.layout.strides[1] != 0
        {
            request(term.raw(), prefetch::to_l2);
        }
    }
}
