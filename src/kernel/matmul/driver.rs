//! Packs the inputs, and shares out the strips of the output among the tasks.
//!
//! Every element of the output is summed in the same order however the work is cut.

use super::blocking::{self, Sizes};
use super::engine::{Engine, Packing};
use super::walker::{Job, Walker};
use super::weights::STRIP;
use super::{Column, Product, Run, SLICE};
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Exec, Path, RawView, RowReader, Scratch, ViewMut};
use crate::sys::memory::{try_collect, try_to_vec, try_with_capacity};
use crate::sys::numa;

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
pub(super) struct Records {
    start: *const u8,
    pub column_stride: usize,
    pub slice_stride: usize,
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

    pub fn at(self, slice: usize, column: usize) -> *const u8 {
        self.start.wrapping_add(slice * self.slice_stride + column * self.column_stride)
    }
}

/// A product whose inputs can be read.
#[derive(Clone, Copy)]
pub(super) struct Ready<'a> {
    pub product: &'a Product<'a>,
    pub engine: &'a dyn Engine,
    pub records: Records,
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
    let Ready { product, engine, .. } = products[0];
    let longer =
        if engine.is_direct(widest) { blocking::longer_direct_tasks(product.weights.stored.dtype()) } else { 1 };
    exec.workers.for_spans_writing(outputs, bundles, total, nodes, longer, |span| {
        let mut own = blocking::bundles_in(&jobs, span).peekable();
        while let Some(number) = own.peek().map(|(job, _)| job.product) {
            let ready = products[number];
            let (mut walker, Sizes { together, .. }) = (Walker::new(ready), ready.sizes());
            let all_strips = ready.product.weights.shape()[1].div_ceil(STRIP);
            let mut sums = Scratch::new(walker.room_for(widest))?;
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
