//! Packs the inputs, then shares out blocks of the output and walks each in an order that suits the caches.
//!
//! Every element of the output is summed in the same order however the blocks are cut.

use std::ops::Range;

use super::blocking::{Blocking, Sizes};
use super::engine::{Engine, Packing, Prefetch, STREAMS, Strip, Tile, Twin};
use super::weights::{STRIP, Weights};
use super::{Column, Finish, Product, Run, SLICE};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Exec, RawView, RowReader, Scratch, View, ViewMut};
use crate::simd::prefetch;
use crate::sys::memory::{try_to_vec, try_with_capacity};

/// Columns that are multiplied between two requests for their output: whole tiles of every kernel.
const PACED_COLUMNS: usize = 24;
/// Columns of transposed inputs that are gathered at a time, a slice of each.
const GATHERED_COLUMNS: usize = 64;

/// Inputs as the kernels read them: for each slice of the depth, a record for each column.
pub struct Packed {
    pub inputs: RawView,
    packing: Packing,
    columns: Vec<Column>,
    records: Scratch<u8>,
}

pub fn compute(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<()> {
    let reusable = |packed: &Packed| {
        product.options.share_inputs
            && (packed.inputs, packed.packing) == (product.inputs.raw(), engine.packing())
            && packed.columns == product.columns
    };
    if let Some(packed) = exec.caches.take_packed().filter(reusable) {
        return multiply(exec, product, engine, &packed.records).map(|()| exec.caches.keep_packed(packed));
    }
    let records = pack(exec, product, engine)?;
    multiply(exec, product, engine, &records)?;
    if product.options.share_inputs {
        let columns = try_to_vec(&product.columns)?;
        exec.caches.keep_packed(Packed { inputs: product.inputs.raw(), packing: engine.packing(), columns, records });
    }
    Ok(())
}

fn pack(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<Scratch<u8>> {
    let (inputs, columns, record_bytes) = (product.inputs, &product.columns, engine.packing().record_bytes);
    let (depth, count) = (inputs.shape()[0], columns.len());
    let records = Scratch::<u8>::new((depth.div_ceil(SLICE) * record_bytes).saturating_mul(count))?;
    let pack_record = |slice: usize, column: usize, values: &[f32]| {
        let start = (slice * count + column) * record_bytes;
        // SAFETY: the record lies inside the scratch, and only one task has this slice of this column.
        engine.pack(values, unsafe { std::slice::from_raw_parts_mut(records.shared_ptr().add(start), record_bytes) });
    };
    if inputs.layout.has_contiguous_rows() {
        exec.workers.for_ranges(count, 2 * depth, |own| {
            let mut reader = RowReader::new(inputs);
            for column in own {
                let slices = reader.row(columns[column].input)?.chunks(SLICE);
                slices.enumerate().for_each(|(slice, values)| pack_record(slice, column, values));
            }
            Ok(())
        })?;
        return Ok(records);
    }

    // Reading transposed inputs a column at a time would miss the cache at every element.
    let (groups, tile_len) = (count.div_ceil(GATHERED_COLUMNS), count.min(GATHERED_COLUMNS) * depth.min(SLICE));
    exec.workers.for_ranges(groups * depth.div_ceil(SLICE), 3 * tile_len, |tiles| {
        let (serial, mut tile) = (Exec::serial(false), Scratch::<f32>::new(tile_len)?);
        for (slice, mut next) in tiles.map(|tile| (tile / groups, tile % groups * GATHERED_COLUMNS)) {
            let part = inputs.narrowed(0, slice * SLICE..depth.min((slice + 1) * SLICE));
            let are_adjacent = |a: &Column, b: &Column| [a.input[0] + 1, a.input[1], a.input[2]] == b.input;
            for adjacent in columns[next..count.min(next + GATHERED_COLUMNS)].chunk_by(are_adjacent) {
                let [i1, i2, i3] = adjacent[0].input;
                let source = part.narrowed(1, i1..i1 + adjacent.len()).narrowed(2, i2..i2 + 1).narrowed(3, i3..i3 + 1);
                let tile = &mut tile[..source.layout.elements()];
                serial.copy(source, ViewMut::over(tile, source.shape()))?;
                (next..)
                    .zip(tile.chunks(part.shape()[0]))
                    .for_each(|(column, values)| pack_record(slice, column, values));
                next += adjacent.len();
            }
        }
        Ok(())
    })?;
    Ok(records)
}

/// Some columns of a run.
struct Job<'a> {
    run: &'a Run,
    columns: Range<usize>,
}

/// Cuts each run into nearly equal jobs of up to `most_columns`.
fn jobs<'a>(product: &'a Product, most_columns: usize) -> Result<Vec<Job<'a>>> {
    let mut jobs = try_with_capacity(product.runs.len() + product.columns.len() / most_columns)?;
    for run in &product.runs {
        // Cutting at multiples of eight keeps the tiles whole.
        let (parts, eights) = (run.columns.len().div_ceil(most_columns), run.columns.len().div_ceil(8));
        let column = |eight: usize| run.columns.end.min(run.columns.start + 8 * eight);
        let own_eights = (0..parts).map(|part| share(eights, parts, part));
        jobs.extend(own_eights.map(|eights| Job { run, columns: column(eights.start)..column(eights.end) }));
    }
    Ok(jobs)
}

fn multiply(exec: &Exec, product: &Product, engine: &dyn Engine, records: &[u8]) -> Result<()> {
    let [depth, rows, ..] = product.weights.shape();
    let sizes = Sizes { strips: rows.div_ceil(STRIP), columns: product.columns.len(), runs: product.runs.len() };
    let gated = matches!(product.finish, Finish::Gate(..));
    // In the unit of costs, fetching a weight takes about as long as four columns of arithmetic on it.
    let cost =
        |strips: usize, columns: usize| (strips * STRIP * depth * (columns + 4) / 8 + 64 * columns) << u8::from(gated);
    let run_cost = cost(sizes.strips, sizes.columns.div_ceil(sizes.runs));
    let threads = exec.workers.threads_for(run_cost.saturating_mul(sizes.runs))?;
    let Blocking { strips, columns } = Blocking::choose(sizes, threads);
    let jobs = jobs(product, columns)?;

    let row_blocks = sizes.strips.div_ceil(strips);
    let widest = jobs.iter().map(|job| job.columns.len()).max().unwrap_or(0);
    let ((panel_slices, slice_bytes), slices) = (engine.panel_size(), depth.div_ceil(SLICE));
    let (panel_depth, record_bytes) =
        (SLICE * slices.div_ceil(slices.div_ceil(panel_slices)), engine.packing().record_bytes);
    exec.workers.for_ranges_writing(
        &[product.output],
        jobs.len() * row_blocks,
        cost(strips, sizes.columns.div_ceil(jobs.len())),
        |mut blocks| {
            let panel_bytes = panel_slices * slice_bytes;
            let panels = Scratch::new(panel_bytes << u8::from(engine.takes_twins()))?;
            let mut walker = Walker { product, engine, records, record_bytes, panel_depth, panel_bytes, panels };
            let mut sums = Scratch::<f32>::new(strips.max(STREAMS) * STRIP * widest * if gated { 3 } else { 1 })?;
            while !blocks.is_empty() {
                let (job, place) = (&jobs[blocks.start / row_blocks], blocks.start % row_blocks);
                let left = blocks.len().min(row_blocks - place);
                let streams = strips == 1 && engine.is_direct(job.run.columns.len());
                let together = if streams { left.div_ceil(left.div_ceil(STREAMS)) } else { 1 };
                let rows = place * strips * STRIP..rows.min((place + together) * strips * STRIP);
                blocks.start += together;
                let (sums, spare) = sums.split_at_mut(rows.len().next_multiple_of(STRIP) * job.columns.len());
                match product.finish {
                    Finish::Gate(other, combine) => {
                        let (gate, up) = spare[..2 * sums.len()].split_at_mut(sums.len());
                        walker.block(product.weights, job, rows.clone(), gate)?;
                        walker.block(other, job, rows.clone(), up)?;
                        combine(gate, up, sums);
                    }
                    _ => walker.block(product.weights, job, rows.clone(), sums)?,
                }
                // SAFETY: each block goes to one task.
                unsafe { write(product, &product.columns[job.columns.clone()], rows, sums.as_chunks_mut().0)? };
            }
            Ok(())
        },
    )
}

/// One task's way through its blocks.
struct Walker<'a> {
    product: &'a Product<'a>,
    engine: &'a dyn Engine,
    records: &'a [u8],
    record_bytes: usize,
    panel_depth: usize,
    panel_bytes: usize,
    /// One for each strip that the engine multiplies at once.
    panels: Scratch<u8>,
}

impl Walker<'_> {
    /// Fills `sums`, which start on a cache line, with a vector for each column of each strip.
    fn block(&mut self, weights: Weights<View>, job: &Job, rows: Range<usize>, sums: &mut [f32]) -> Result<()> {
        let engine = self.engine;
        let (depth, columns) = (weights.shape()[0], job.columns.len());
        let restored = (weights.interleaved && engine.packing().kind.is_none())
            .then(|| weights.rows(job.run.matrix, rows.clone()));
        let (block, interleaved) = match &restored {
            Some(restored) => (restored.as_ref().map_err(Clone::clone)?.view(), false),
            None => (weights.stored_rows(job.run.matrix, rows.clone()), weights.interleaved),
        };
        let (block, slice_stride) =
            (Strip { rows: block, interleaved }, self.product.columns.len() * self.record_bytes);
        let (inputs, sums) = (self.records[job.columns.start * self.record_bytes..].as_ptr(), sums.as_mut_ptr());
        let (weights, prefetch) = (block.rows.data, Prefetch::new(block.rows.data, 0));
        let mut tile =
            Tile { weights, depth, inputs, slice_stride, columns, sums, accumulate: false, prefetch, twin: None };
        if engine.is_direct(job.run.columns.len()) {
            // SAFETY: the records cover the job's columns at every depth, and the sums cover the block.
            return unsafe { engine.multiply_directly(&block, &mut tile) };
        }
        tile.prefetch = self.prefetch(&block, columns);
        let (strips, together) = (rows.len().div_ceil(STRIP), self.panels.len() / self.panel_bytes);
        for start in (0..depth).step_by(self.panel_depth) {
            (tile.depth, tile.accumulate) = (self.panel_depth.min(depth - start), start > 0);
            let mut unpacked = block.each();
            for index in (0..strips).step_by(together) {
                for (panel, strip) in self.panels.chunks_mut(self.panel_bytes).zip(&mut unpacked) {
                    engine.unpack(&strip, start..start + tile.depth, panel)?;
                }
                let served = index..strips.min(index + together);
                tile.twin = (served.len() > 1).then_some(Twin { panel: self.panel_bytes, sums: STRIP * columns });
                tile.weights = self.panels.as_ptr();
                for first in (0..columns).step_by(PACED_COLUMNS) {
                    tile.columns = PACED_COLUMNS.min(columns - first);
                    tile.inputs = inputs.wrapping_add(start / SLICE * slice_stride + first * self.record_bytes);
                    tile.sums = sums.wrapping_add(STRIP * (index * columns + first));
                    if start == 0 {
                        let paced = &self.product.columns[job.columns.start + first..][..tile.columns];
                        served
                            .clone()
                            .for_each(|strip| request_output(self.product, paced, rows.start + strip * STRIP));
                    }
                    // SAFETY: as above, and the panels were just unpacked for this depth.
                    unsafe { engine.multiply(&mut tile) };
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
        let advances: usize = pieces.map(|depth| self.engine.prefetches(depth, columns)).sum();
        Prefetch::new(start.wrapping_add(rows * lead), (STRIP * row_bytes).div_ceil(advances.max(1)))
    }
}

/// Fetches what [`write`] will touch for the strip at `row`. The lines are too far apart for the CPU to foresee.
fn request_output(product: &Product, columns: &[Column], row: usize) {
    let addend = product.finish.addend();
    for column in columns {
        prefetch::to_l2(product.output.address(column.output, row, 1));
        if let Some(addend) = &addend {
            prefetch::to_l2(addend.address(addend.repeated_row(column.output), row, 1));
        }
    }
}

/// Moves the sums of a block to the output.
///
/// # Safety
/// No other task has these rows of these columns.
pub unsafe fn write(
    product: &Product,
    columns: &[Column],
    rows: Range<usize>,
    sums: &mut [[f32; STRIP]],
) -> Result<()> {
    let output = product.output;
    let whole = if output.has_plain_rows() { rows.len() / STRIP } else { 0 };
    vectorized! {
        if let Some(addend) = product.finish.addend() {
            let mut reader = RowReader::new(addend);
            for (index, column) in columns.iter().enumerate() {
                let (strips, rest) = reader.part(addend.repeated_row(column.output), rows.clone())?.as_chunks::<STRIP>();
                for (strip, terms) in strips.iter().enumerate() {
                    let sums = &mut sums[strip * columns.len() + index];
                    *sums = std::array::from_fn(|lane| sums[lane] + terms[lane]);
                }
                for (lane, term) in rest.iter().enumerate() {
                    sums[strips.len() * columns.len() + index][lane] += term;
                }
            }
        }
        if let Finish::Activate(_, activation) = product.finish {
            activation.apply(sums.as_flattened_mut());
        }
        for (index, column) in columns.iter().enumerate() {
            let target = output.claim(column.output, rows.start, rows.len()).cast::<[f32; STRIP]>();
            for strip in 0..whole {
                // SAFETY: these rows of the column exist, are aligned floats, and belong to this block alone.
                unsafe { target.add(strip).write(sums[strip * columns.len() + index]) };
            }
            for strip in whole..rows.len().div_ceil(STRIP) {
                let values = &sums[strip * columns.len() + index][..STRIP.min(rows.len() - strip * STRIP)];
                // SAFETY: the caller's promise.
                unsafe { output.write(column.output, rows.start + strip * STRIP, values)? };
            }
        }
        Ok(())
    }
}
