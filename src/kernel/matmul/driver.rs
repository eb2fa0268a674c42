//! Packs the inputs, then shares out blocks of the output and walks each in an order that suits the caches.
//!
//! Every element of the output is summed in the same order however the blocks are cut.

use std::ops::Range;

use super::blocking::{self, MOST_STRIPS, Sizes};
use super::engine::{Engine, Packing, Prefetch, STREAMS, Strip, Tile, Twin};
use super::weights::{STRIP, Weights};
use super::{Column, Gate, Product, Run, SLICE};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Exec, Path, RawView, RowReader, Scratch, Term, View, ViewMut};
use crate::simd::prefetch;
use crate::sys::memory::{try_collect, try_to_vec, try_with_capacity};
use crate::sys::numa;

/// Columns that are multiplied between two requests for their output: whole tiles of every kernel.
const PACED_COLUMNS: usize = 24;
/// Columns of transposed inputs that are gathered at a time, a slice of each.
const GATHERED_COLUMNS: usize = 64;
/// Lines that lie a multiple of this apart push each other out of one set of L1.
pub const CACHE_WAY_BYTES: usize = 4096;

/// Inputs as the kernels read them: for each slice of the depth, a record for each column.
pub struct Packed {
    pub inputs: RawView,
    packing: Packing,
    columns: Vec<Column>,
    records: Scratch<u8>,
}

impl Packed {
    fn serves(&self, product: &Product, engine: &dyn Engine) -> bool {
        product.options.share_inputs
            && (self.inputs, self.packing) == (product.inputs.raw(), engine.packing())
            && self.columns == product.columns
    }

    /// The last product's if they will do, and else new ones.
    fn of(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<Self> {
        if let Some(packed) = exec.caches.take_packed().filter(|packed| packed.serves(product, engine)) {
            Path::SharedInputs.note();
            return Ok(packed);
        }
        let columns = if product.options.share_inputs { try_to_vec(&product.columns)? } else { Vec::new() };
        Ok(Self {
            inputs: product.inputs.raw(),
            packing: engine.packing(),
            columns,
            records: pack(exec, product, engine)?,
        })
    }
}

/// Where the records of a product lie, which nothing writes while it runs.
#[derive(Clone, Copy)]
struct Records {
    start: *const u8,
    column_stride: usize,
    slice_stride: usize,
}

// SAFETY: tasks only read through it.
unsafe impl Sync for Records {}

impl Records {
    fn packed(packed: &Packed, product: &Product) -> Self {
        let column_stride = packed.packing.record_bytes;
        Self { start: packed.records.as_ptr(), column_stride, slice_stride: product.columns.len() * column_stride }
    }

    /// The inputs themselves, if the engine can read them so.
    fn in_place(product: &Product, engine: &dyn Engine) -> Option<Self> {
        let (inputs, is_direct) = (product.inputs, |run: &Run| engine.is_direct(run.columns.len()));
        (engine.reads_floats_in_place() && inputs.has_plain_rows() && !product.runs.iter().any(is_direct))
            .then_some(())?;
        let (column_stride, address) = (inputs.layout.strides[1], |column: &Column| inputs.address(column.input, 0, 1));
        let start = address(product.columns.first()?);
        let is_in_turn = |(index, column)| address(column) == start.wrapping_add(column_stride.wrapping_mul(index));
        (!column_stride.is_multiple_of(CACHE_WAY_BYTES) && product.columns.iter().enumerate().all(is_in_turn))
            .then_some(Self { start, column_stride, slice_stride: 4 * SLICE })
    }

    fn at(self, slice: usize, column: usize) -> *const u8 {
        self.start.wrapping_add(slice * self.slice_stride + column * self.column_stride)
    }
}

/// A product whose inputs can be read.
#[derive(Clone, Copy)]
struct Ready<'a> {
    product: &'a Product<'a>,
    engine: &'a dyn Engine,
    records: Records,
}

pub fn compute(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<()> {
    if let Some(records) = Records::in_place(product, engine) {
        Path::UnpackedInputs.note();
        return multiply(exec, &[Ready { product, engine, records }], &[product.output]);
    }
    let packed = Packed::of(exec, product, engine)?;
    multiply(exec, &[Ready { product, engine, records: Records::packed(&packed, product) }], &[product.output])?;
    if product.options.share_inputs {
        exec.caches.keep_packed(packed);
    }
    Ok(())
}

/// Computes products that share their inputs in one fork. None writes what another reads.
pub fn compute_together(exec: &Exec, products: &[(&Product, &dyn Engine)]) -> Result<()> {
    let (mut packed, mut places) = (Vec::<Packed>::new(), Vec::new());
    for &(product, engine) in products {
        let found = packed.iter().position(|packed| packed.serves(product, engine));
        places.push(found.unwrap_or(packed.len()));
        packed.extend(found.is_none().then(|| Packed::of(exec, product, engine)).transpose()?);
    }
    let ready = products.iter().zip(places).map(|(&(product, engine), at)| Ready {
        product,
        engine,
        records: Records::packed(&packed[at], product),
    });
    multiply(exec, &try_collect(ready)?, &try_collect(products.iter().map(|(product, _)| product.output))?)?;
    packed.into_iter().take(1).for_each(|packed| exec.caches.keep_packed(packed));
    Ok(())
}

fn pack(exec: &Exec, product: &Product, engine: &dyn Engine) -> Result<Scratch<u8>> {
    let (inputs, columns, record_bytes) = (product.inputs, &product.columns, engine.packing().record_bytes);
    let (depth, count) = (inputs.shape()[0], columns.len());
    let records = Scratch::<u8>::new((depth.div_ceil(SLICE) * record_bytes).saturating_mul(count))?;
    let record =
        |slice: usize, column: usize| records.shared_ptr().wrapping_add((slice * count + column) * record_bytes);
    let pack_record = |slice: usize, column: usize, values: &[f32]| {
        // SAFETY: the record lies inside the scratch, and only one task has this slice of this column.
        engine.pack(values, unsafe { std::slice::from_raw_parts_mut(record(slice, column), record_bytes) });
    };
    if inputs.layout.has_contiguous_rows() {
        // One token that meets several experts is rounded once, and then copied.
        let cost = if inputs.layout.rows() == 1 { depth / 4 } else { 2 * depth };
        exec.workers.for_ranges(count, cost, |own| {
            let mut reader = RowReader::new(inputs);
            for column in own.clone() {
                if column > own.start && columns[column].input == columns[column - 1].input {
                    for slice in 0..depth.div_ceil(SLICE) {
                        // SAFETY: both records lie inside the scratch, and are this task's.
                        unsafe {
                            record(slice, column).copy_from_nonoverlapping(record(slice, column - 1), record_bytes)
                        };
                    }
                    continue;
                }
                let slices = reader.row(columns[column].input)?.chunks(SLICE);
                slices.enumerate().for_each(|(slice, values)| pack_record(slice, column, values));
            }
            Ok(())
        })?;
        return Ok(records);
    }

    Path::GatheredInputs.note();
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

impl Ready<'_> {
    fn sizes(&self) -> Sizes {
        let (product, [depth, rows, ..]) = (self.product, self.product.weights.shape());
        let gated = product.gate.is_some();
        let (columns, runs) = (product.columns.len(), product.runs.len());
        let together = blocking::tile_strips(columns.div_ceil(runs), self.engine.takes_twins());
        Sizes { bundles: rows.div_ceil(together * STRIP), together, depth, columns, runs, gated }
    }
}

fn multiply(exec: &Exec, products: &[Ready], outputs: &[RawView]) -> Result<()> {
    let cost = products.iter().map(|ready| ready.sizes().cost()).fold(0, usize::saturating_add);
    let threads = exec.workers.threads_for(cost)?;
    // Each node holds a part of every repacked matrix.
    let nodes = if threads > 1 && products[0].product.weights.interleaved { numa::parts() } else { 1 };
    let mut jobs = try_with_capacity(nodes * products.len() * products[0].product.runs.len())?;
    for node in 0..nodes {
        for (number, ready) in products.iter().enumerate() {
            let (sizes, runs) = (ready.sizes(), ready.product.runs.iter().map(|run| run.columns.clone()));
            sizes.add_jobs(&mut jobs, number, runs, share(sizes.bundles, nodes, node), sizes.job_width(threads))?;
        }
    }
    let (bundles, widest) =
        jobs.iter().fold((0, 0), |(bundles, widest), job| (bundles + job.stretch.items, job.columns.len().max(widest)));
    let total = jobs.last().map_or(0, |job| job.stretch.end());
    exec.workers.for_spans_writing(outputs, bundles, total, nodes, |span| {
        let mut own = blocking::bundles_in(&jobs, span).peekable();
        while let Some(number) = own.peek().map(|(job, _)| job.product) {
            let ready = products[number];
            let (mut walker, Sizes { together, gated, .. }) = (Walker::new(ready)?, ready.sizes());
            let all_strips = ready.product.weights.shape()[1].div_ceil(STRIP);
            let mut sums = Scratch::new(MOST_STRIPS.max(STREAMS) * STRIP * widest * if gated { 3 } else { 1 })?;
            while let Some((job, bundles)) = own.next_if(|(job, _)| job.product == number) {
                let strips = together * bundles.start..all_strips.min(together * bundles.end);
                let job = Job { run: &ready.product.runs[job.run], columns: job.columns.clone() };
                // SAFETY: each strip of a job goes to one task.
                unsafe { walker.compute(&job, strips, &mut sums)? };
            }
        }
        Ok(())
    })
}

/// One task's way through its blocks of one product.
struct Walker<'a> {
    product: &'a Product<'a>,
    engine: &'a dyn Engine,
    records: Records,
    panel_depth: usize,
    panel_bytes: usize,
    /// One for each strip that the engine multiplies at once.
    panels: Scratch<u8>,
}

impl<'a> Walker<'a> {
    fn new(Ready { product, engine, records }: Ready<'a>) -> Result<Self> {
        let ((panel_slices, slice_bytes), slices) = (engine.panel_size(), product.weights.shape()[0].div_ceil(SLICE));
        let (panel_depth, panel_bytes) =
            (SLICE * slices.div_ceil(slices.div_ceil(panel_slices)), panel_slices * slice_bytes);
        let panels = Scratch::new(panel_bytes << u8::from(engine.takes_twins()))?;
        Ok(Self { product, engine, records, panel_depth, panel_bytes, panels })
    }

    /// Computes and writes some strips of a job, a block at a time. `room` holds the sums of a block, or three with a gate.
    ///
    /// # Safety
    /// No other task has these strips of these columns.
    unsafe fn compute(&mut self, job: &Job, mut strips: Range<usize>, room: &mut [f32]) -> Result<()> {
        let (product, is_direct) = (self.product, self.engine.is_direct(job.run.columns.len()));
        while !strips.is_empty() {
            let together = match strips.len() {
                left if is_direct => left.div_ceil(left.div_ceil(STREAMS)),
                left => left.min(blocking::block_strips(job.columns.len(), self.engine.takes_twins())),
            };
            let rows = strips.start * STRIP..product.weights.shape()[1].min((strips.start + together) * STRIP);
            strips.start += together;
            let (sums, spare) = room.split_at_mut(together * STRIP * job.columns.len());
            match product.gate {
                Some(Gate { weights: other, combine }) => {
                    let (gate, up) = spare[..2 * sums.len()].split_at_mut(sums.len());
                    self.block(product.weights, job, rows.clone(), gate)?;
                    self.block(other, job, rows.clone(), up)?;
                    combine(gate, up, sums);
                }
                None => self.block(product.weights, job, rows.clone(), sums)?,
            }
            // SAFETY: the caller's promise.
            unsafe { product.write(&product.columns[job.columns.clone()], rows, sums.as_chunks_mut().0)? };
        }
        Ok(())
    }

    /// Fills `sums`, which start on a cache line, with a vector for each column of each strip.
    fn block(&mut self, weights: Weights<View>, job: &Job, rows: Range<usize>, sums: &mut [f32]) -> Result<()> {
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
        let (strips, together) = (rows.len().div_ceil(STRIP), self.panels.len() / self.panel_bytes);
        for start in (0..depth).step_by(self.panel_depth) {
            (tile.depth, tile.accumulate) = (self.panel_depth.min(depth - start), start > 0);
            let mut unpacked = block.each();
            for index in (0..strips).step_by(together) {
                for (panel, strip) in self.panels.chunks_mut(self.panel_bytes).zip(&mut unpacked) {
                    engine.unpack(&strip, start..start + tile.depth, panel)?;
                }
                let served = index..strips.min(index + together);
                tile.twin = (served.len() > 1).then_some(Twin::in_panel(self.panel_bytes, STRIP * columns));
                Path::TwoStrips.note_if(tile.twin.is_some());
                tile.weights = self.panels.as_ptr();
                for first in (0..columns).step_by(PACED_COLUMNS) {
                    tile.columns = PACED_COLUMNS.min(columns - first);
                    tile.inputs = records.at(start / SLICE, job.columns.start + first);
                    tile.sums = sums.wrapping_add(STRIP * (index * columns + first));
                    if start == 0 {
                        let paced = &self.product.columns[job.columns.start + first..][..tile.columns];
                        request_output(self.product, paced, rows.start + index * STRIP, served.len());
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
        let advances: usize = pieces.map(|depth| self.engine.prefetches(depth, columns, rows > STRIP)).sum();
        Prefetch::new(start.wrapping_add(rows * lead), (STRIP * row_bytes).div_ceil(advances.max(1)))
    }
}

/// Fetches what [`Product::write`] will touch for some strips from `row` on. The lines are too far apart for the CPU to foresee.
fn request_output(product: &Product, columns: &[Column], row: usize, strips: usize) {
    let request = |view: RawView| {
        let [step, strides @ ..] = view.layout.strides;
        for [i1, i2, i3] in columns.iter().map(|column| column.output) {
            let start = view.data.wrapping_add(row * step + i1 * strides[0] + i2 * strides[1] + i3 * strides[2]);
            (0..strips).for_each(|strip| prefetch::to_l2(start.wrapping_add(strip * STRIP * step)));
        }
    };
    request(product.output);
    for term in product.epilogue.terms() {
        // A bias stays in the cache.
        if let Term::View(term) = term
            && term.layout.strides[1] != 0
        {
            request(term.raw());
        }
    }
}
