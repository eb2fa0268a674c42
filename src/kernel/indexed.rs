//! Copies rows to and from places that a tensor of indices names.

use std::ops::{Range, RangeInclusive};

use bytemuck::Pod;

use super::copy::{PIECE, RowMover};
use super::cut::share;
use super::matmul::Weights;
use super::{Dense, Element, Exec, RawView, Row, Scratch, Source, View, ViewMut, claims};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::Layout;

/// Consecutive indices whose lowest and highest are noted, so that a task can pass over them at a glance.
const BATCH: usize = 64;
/// The most bands that are cut for the sake of the cache rather than for threads.
const MAX_BANDS: usize = 64;
/// The part of a long row that one task of a scatter writes: whole blocks of any type.
const SCATTERED_PIECE: usize = 4 * PIECE;

/// Checks an index from data against the rows of `table`.
#[inline]
pub fn row_index(index: i64, table: &Layout) -> Result<usize> {
    let rows = table.shape[1];
    ensure!((index as u64) < rows as u64, OutOfRange: "the index {index} is outside the {rows} rows of {table}");
    Ok(index as usize)
}

impl Exec<'_> {
    /// Row `[i1, i2, i3]` of `target` becomes row `[indices[i1, i2, i3], i2, i3]` of `weights`.
    pub fn gather_rows(&self, weights: Weights<Source>, indices: Source, target: ViewMut) -> Result<()> {
        let (table, [len, n1, n2, n3]) = (weights.stored, target.shape());
        ensure!(
            table.shape() == [len, table.shape()[1], n2, n3] && indices.shape() == [n1, n2, n3, 1],
            "rows of {} at {} do not make {}",
            table.layout,
            indices.layout,
            target.layout
        );
        let (safe, indices) = (self.input(table)?, self.read::<i32>(indices)?);
        let (table, indices, pieces) = (safe.view(), &*indices, len.div_ceil(PIECE).max(1));
        let row_for = |[i1, i2, i3]: Row| {
            row_index(indices[i1 + n1 * (i2 + n2 * i3)].into(), &table.layout).map(|index| [index, i2, i3])
        };
        if weights.interleaved {
            let weights = weights.stored_in(table);
            return self.map_rows(target, [], 4, |row, [], values| weights.read(row_for(row)?, 0, values));
        }
        let cost = len.div_ceil(pieces) * if table.dtype().is_quantized() { 2 } else { 1 };
        let target = target.raw();
        self.workers.for_ranges_writing(&[target], target.layout.rows() * len.div_ceil(PIECE), cost + 32, |numbers| {
            // SAFETY: each piece goes to one task.
            let mut mover = unsafe { RowMover::new(table, target) };
            target.for_pieces(PIECE, numbers, |row, part| mover.copy(row_for(row)?, part.clone(), row, part.start))
        })
    }

    /// Row `[i1, i2, i3]` of `source` goes to row `[indices[i1, i2, i3], i2, i3]` of `table`, with the indices repeated
    /// along `i2` and `i3`. Of equal indices the last wins. If one is out of range, nothing is written.
    pub fn scatter_rows(&self, source: Source, indices: Source, table: ViewMut) -> Result<()> {
        let ([len, n1, n2, n3], [m1, m2, m3, one]) = (source.shape(), indices.shape());
        ensure!(
            table.shape() == [len, table.shape()[1], n2, n3]
                && (m1, one) == (n1, 1)
                && n2.is_multiple_of(m2)
                && n3.is_multiple_of(m3),
            "{} at {} does not fit {}",
            source.layout,
            indices.layout,
            table.layout
        );
        if source.layout.is_empty() {
            return Ok(());
        }
        let source = self.input(source)?;
        match indices.dtype() {
            Type::I32 => self.scatter(source.view(), &self.read::<i32>(indices)?, table),
            _ => self.scatter(source.view(), &self.read::<i64>(indices)?, table),
        }
    }

    /// Each task owns a band of the table's rows and takes the indices in order, so equal indices never race.
    fn scatter<I: Element + Into<i64>>(&self, source: View, indices: &Dense<I>, table: ViewMut) -> Result<()> {
        let table = table.raw();
        let ([len, count, n2, n3], [_, m2, m3, _]) = (source.shape(), indices.view().shape());
        let (indices, batches) = (&**indices, count.div_ceil(BATCH));
        let batch = |number: usize| number * BATCH..count.min((number + 1) * BATCH);
        let mut extents = Scratch::<[i64; 2]>::new(batches * m2 * m3)?;
        self.workers.for_chunks(&mut extents, 1, BATCH, |first, extents| {
            for (number, slot) in (first..).zip(extents) {
                *slot = extent(&indices[number / batches * count..][batch(number % batches)]);
                slot.iter().try_for_each(|&index| row_index(index, &table.layout).map(drop))?;
            }
            Ok(())
        })?;

        let (extents, pieces) = (&*extents, len.div_ceil(SCATTERED_PIECE));
        let [lowest, highest] = extent(extents.as_flattened());
        let rows = (highest - lowest + 1) as usize;
        let plane_cost = count * (len.div_ceil(pieces) * if table.dtype().is_quantized() { 4 } else { 1 } + 8);
        let threads = self.workers.threads_for(plane_cost.saturating_mul(pieces * n2 * n3))?;
        let mut bands = threads.div_ceil(pieces * n2 * n3);
        if count > PIECE {
            // Bands as wide as a batch cost little extra scanning, and keep a transposed table's writes in cache.
            let widths: f64 = extents.iter().map(|[low, high]| (high - low + 1) as f64).sum();
            bands = bands.max(((rows as f64 * extents.len() as f64 / widths) as usize).min(MAX_BANDS));
        }
        let bands = bands.min(rows);

        self.workers.for_ranges_writing(&[table], bands * pieces * n2 * n3, plane_cost.div_ceil(bands), |tasks| {
            // SAFETY: each piece of each band goes to one task.
            let mut mover = unsafe { RowMover::new(source, table) };
            for task in tasks {
                let (band, piece, plane) =
                    (share(rows, bands, task % bands), task / bands % pieces, task / bands / pieces);
                let band = lowest + band.start as i64..=lowest + band.end as i64 - 1;
                let part = piece * SCATTERED_PIECE..len.min((piece + 1) * SCATTERED_PIECE);
                let (i2, i3) = (plane % n2, plane / n2);
                let list = i2 % m2 + m2 * (i3 % m3);
                for (number, [low, high]) in extents[list * batches..][..batches].iter().enumerate() {
                    if high < band.start() || low > band.end() {
                        continue;
                    }
                    let (from, indices) = (batch(number), &indices[list * count..][batch(number)]);
                    if len == 1 {
                        // SAFETY: as above.
                        unsafe { scatter_elements(source, from, indices, &band, table, [0, i2, i3])? };
                        continue;
                    }
                    for (i1, index) in from.zip(indices.iter().map(|&index| index.into())) {
                        if band.contains(&index) {
                            mover.copy([i1, i2, i3], part.clone(), [index as usize, i2, i3], part.start)?;
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

fn extent<I: Copy + Into<i64>>(indices: &[I]) -> [i64; 2] {
    vectorized! {
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for &index in indices {
            (low, high) = (low.min(index.into()), high.max(index.into()));
        }
        [low, high]
    }
}

/// One batch of one-element rows: converts them together, then stores those of `band`.
///
/// # Safety
/// The band lies inside `table`, and no other task uses it.
unsafe fn scatter_elements<I: Copy + Into<i64>>(
    source: View,
    rows: Range<usize>,
    indices: &[I],
    band: &RangeInclusive<i64>,
    table: RawView,
    plane: Row,
) -> Result<()> {
    let mut values = [0u64; BATCH];
    let staged = RawView::new(values.as_mut_ptr().cast(), Layout::packed(table.dtype(), [BATCH, 1, 1, 1]));
    // SAFETY: `values` has room for a batch of any type.
    unsafe { RowMover::new(source.reordered([1, 0, 2, 3]), staged) }.copy(plane, rows, [0; 3], 0)?;

    #[inline(always)]
    unsafe fn store<T: Pod, I: Copy + Into<i64>>(
        values: &[u64],
        indices: &[I],
        band: &RangeInclusive<i64>,
        start: *mut u8,
        step: usize,
    ) {
        for (&value, &index) in bytemuck::cast_slice::<u64, T>(values).iter().zip(indices) {
            if band.contains(&index.into()) {
                let target = start.wrapping_add(index.into() as usize * step);
                claims::note(target, step, size_of::<T>(), 1);
                // SAFETY: the caller's promise.
                unsafe { target.cast::<T>().write_unaligned(value) }
            }
        }
    }
    let (start, step) = (table.address(plane, 0, 1), table.layout.strides[1]);
    // SAFETY: the band's rows exist, are this task's to write, and hold one element of this size.
    unsafe {
        match table.dtype().block_bytes() {
            1 => store::<u8, I>(&values, indices, band, start, step),
            2 => store::<u16, I>(&values, indices, band, start, step),
            4 => store::<u32, I>(&values, indices, band, start, step),
            _ => store::<u64, I>(&values, indices, band, start, step),
        }
    }
    Ok(())
}
