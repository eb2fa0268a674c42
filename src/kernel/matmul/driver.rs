//! Packs the inputs, then shares out blocks of the output and walks each in an order that suits the caches.
//!
//! Every element of the output is summed in the same order however the blocks are cut.

use std::ops::Range;

use super::engine::{Engine, Packing, Prefetch, STREAMS, Strip, Tile, Twin};
use super::weights::{STRIP, Weights};
use super::{Column, Finish, Product, Run, SLICE};
use crate::error::Result;
use crate::kernel::exec::share;
use crate::kernel::{Exec, RowReader, Scratch, View};
use crate::simd::prefetch;
use crate::sys::memory::try_with_capacity;

/// The most columns in a block: one panel's depth of them stays in L2 while the block's strips take turns.
const BLOCK_COLUMNS: usize = 256;
const BLOCK_STRIPS: usize = 4;
/// Up to this many columns the inputs stay cached anyway, and the weights are best read as one stream.
const STREAMING_COLUMNS: usize = 48;
/// Columns that are multiplied between two requests for their output: whole tiles of every kernel.
const PACED_COLUMNS: usize = 24;
/// Blocks for each thread that leave little idle time at the end.
const BLOCKS_PER_THREAD: usize = 12;

/// Inputs as the kernels read them: for each slice of the depth, a record for each column.
pub struct Packed {
    pub inputs: View,
    packing: Packing,
    columns: Vec<Column>,
    records: Scratch<u8>,
}

pub fn compute(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<()> {
    let reusable = |packed: &Packed| {
        product.options.share_inputs
            && (packed.inputs, packed.packing) == (product.inputs, engine.packing())
            && packed.columns == product.columns
    };
    let packed = match exec.take_packed().filter(reusable) {
        Some(packed) => packed,
        None => pack(exec, product, engine)?,
    };
    multiply(exec, product, engine, &packed.records)?;
    if product.options.share_inputs {
        exec.keep_packed(packed);
    }
    Ok(())
}

fn pack(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<Packed> {
    let (packing, depth, count) = (engine.packing(), product.inputs.shape()[0], product.columns.len());
    let records = Scratch::<u8>::new((depth.div_ceil(SLICE) * packing.record_bytes).saturating_mul(count))?;
    // Gathering transposed inputs element by element would miss the cache every time.
    let gathered =
        (!product.inputs.layout.has_contiguous_rows()).then(|| exec.read::<f32>(product.inputs)).transpose()?;
    let inputs = gathered.as_ref().map_or(product.inputs, |gathered| gathered.view());
    exec.for_ranges(count, 2 * depth, |columns| {
        let mut reader = RowReader::new(inputs);
        for column in columns {
            for (slice, values) in reader.row(product.columns[column].input)?.chunks(SLICE).enumerate() {
                let start = (slice * count + column) * packing.record_bytes;
                // SAFETY: the record lies inside the scratch, and belongs to this column alone.
                engine.pack(values, unsafe {
                    std::slice::from_raw_parts_mut(records.shared_ptr().add(start), packing.record_bytes)
                });
            }
        }
        Ok(())
    })?;
    let mut columns = try_with_capacity(count)?;
    columns.extend_from_slice(&product.columns);
    Ok(Packed { inputs: product.inputs, packing, columns, records })
}

/// Some columns of a run.
struct Job<'a> {
    run: &'a Run,
    columns: Range<usize>,
}

fn multiply(exec: &Exec, product: &Product, engine: &dyn Engine, records: &[u8]) -> Result<()> {
    let [depth, rows, ..] = product.weights.shape();
    let (count, runs, all_strips) = (product.columns.len(), &product.runs, rows.div_ceil(STRIP));
    // In the unit of costs, fetching a weight takes about as long as four columns of arithmetic on it.
    let gated = matches!(product.options.finish, Finish::Gate(..));
    let cost =
        |strips: usize, columns: usize| (strips * STRIP * depth * (columns + 4) / 8 + 64 * columns) << u8::from(gated);
    let threads = exec.threads_for(cost(all_strips, count.div_ceil(runs.len())).saturating_mul(runs.len()))?;
    let wanted_blocks = if threads == 1 { 1 } else { BLOCKS_PER_THREAD * threads };

    let (mut strips, mut most_columns) =
        (if count / runs.len() > STREAMING_COLUMNS { BLOCK_STRIPS } else { 1 }, BLOCK_COLUMNS);
    let blocks = |strips: usize, columns: usize| all_strips.div_ceil(strips) * count.div_ceil(columns).max(runs.len());
    while blocks(strips, most_columns) < wanted_blocks && (strips > 1 || most_columns > 2 * STREAMING_COLUMNS) {
        if strips > 1 { strips /= 2 } else { most_columns /= 2 }
    }
    let mut jobs = try_with_capacity(runs.len() + count / most_columns)?;
    for run in runs {
        // Cutting at multiples of eight keeps the tiles whole.
        let (parts, eights) = (run.columns.len().div_ceil(most_columns), run.columns.len().div_ceil(8));
        let column = |eight: usize| run.columns.end.min(run.columns.start + 8 * eight);
        jobs.extend(
            (0..parts)
                .map(|part| share(eights, parts, part))
                .map(|eights| Job { run, columns: column(eights.start)..column(eights.end) }),
        );
    }

    let row_blocks = all_strips.div_ceil(strips);
    let widest = jobs.iter().map(|job| job.columns.len()).max().unwrap_or(0);
    let ((panel_slices, slice_bytes), slices) = (engine.panel_size(), depth.div_ceil(SLICE));
    let (panel_depth, record_bytes) =
        (SLICE * slices.div_ceil(slices.div_ceil(panel_slices)), engine.packing().record_bytes);
    exec.for_ranges(jobs.len() * row_blocks, cost(strips, count.div_ceil(jobs.len())), |mut blocks| {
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
            match product.options.finish {
                Finish::Gate(other, combine) => {
                    let (gate, up) = spare[..2 * sums.len()].split_at_mut(sums.len());
                    walker.block(product.weights, job, rows.clone(), gate)?;
                    walker.block(other, job, rows.clone(), up)?;
                    combine(gate, up, sums);
                }
                _ => walker.block(product.weights, job, rows.clone(), sums)?,
            }
            write(product, &product.columns[job.columns.clone()], rows, sums.as_chunks_mut().0)?;
        }
        Ok(())
    })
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
    fn block(&mut self, weights: Weights, job: &Job, rows: Range<usize>, sums: &mut [f32]) -> Result<()> {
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
    for column in columns {
        prefetch::to_l2(product.output.address(column.output, row, 1));
        if let Finish::Add(addend) = &product.options.finish {
            prefetch::to_l2(addend.address(addend.repeated_row(column.output), row, 1));
        }
    }
}

/// Moves the sums of a block to the output.
fn write(product: &Product, columns: &[Column], rows: Range<usize>, sums: &mut [[f32; STRIP]]) -> Result<()> {
    let output = product.output;
    let whole = if output.has_plain_rows() { rows.len() / STRIP } else { 0 };
    vectorized! {
        if let Finish::Add(addend) = product.options.finish {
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
        for (index, column) in columns.iter().enumerate() {
            let target = output.claim(column.output, rows.start, rows.len()).cast::<[f32; STRIP]>();
            for strip in 0..whole {
                // SAFETY: these rows of the column exist, are aligned floats, and belong to this block alone.
                unsafe { target.add(strip).write(sums[strip * columns.len() + index]) };
            }
            for strip in whole..rows.len().div_ceil(STRIP) {
                let values = &sums[strip * columns.len() + index][..STRIP.min(rows.len() - strip * STRIP)];
                output.write(column.output, rows.start + strip * STRIP, values)?;
            }
        }
        Ok(())
    }
}
