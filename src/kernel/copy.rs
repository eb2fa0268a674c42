//! Copies between any two layouts and types.

use std::ops::Range;

use super::cut::TASK_COST;
use super::view::{merge_dimensions, move_strided};
use super::{Dense, Exec, Path, RawView, Row, RowReader, Source, View, ViewMut, claims};
use crate::dtype::Type;
use crate::error::Result;
use crate::simd::bytes;
use crate::simd::transpose::transpose_words;

/// Elements of a row that are handled at a time: whole blocks of any type.
pub(super) const PIECE: usize = 4096;
/// The side of the squares in which a transposing copy keeps both sides in cache.
const TILE: usize = 64;
/// Rows up to this length are copied column by column, since a row costs more to start than to move.
const SHORT_ROW: usize = 8;

impl Exec<'_> {
    /// Copies the elements in order; the shapes may differ. Overlapping views behave as if the source were read first.
    #[inline]
    pub fn copy<'a>(&self, source: impl Into<Source<'a>>, target: ViewMut) -> Result<()> {
        self.copy_source(source.into(), target)
    }

    fn copy_source(&self, source: Source, target: ViewMut) -> Result<()> {
        let (from, to) = (source.layout, target.layout);
        ensure!(from.elements() == to.elements(), "{from} and {to} differ in their number of elements");
        if from.is_empty() || (from.dtype == to.dtype && source.is_same_memory(&target)) {
            return Ok(());
        }
        let overlapping = source.overlaps(&target);
        Path::OverlappingCopy.note_if(overlapping);
        if !overlapping
            && from.dtype == to.dtype
            && from.is_contiguous()
            && to.is_contiguous()
            && from.elements() < 2 * TASK_COST
        {
            // SAFETY: both sides are these bytes long, and apart.
            unsafe { target.data.copy_from_nonoverlapping(source.data, from.span()) };
            return Ok(());
        }
        let paired = match from.shape == to.shape {
            true => Some([target.raw(), source.raw()]),
            false => (target.raw().reshaped(from.shape).map(|target| [target, source.raw()]))
                .or_else(|| Some([target.raw(), source.raw().reshaped(to.shape)?])),
        };
        match paired.filter(|_| !overlapping) {
            // SAFETY: the target is ours, and the source lies apart from it.
            Some(pair) => unsafe { self.copy_same_shape(pair) },
            None => {
                let splits_blocks = !to.shape[0].is_multiple_of(from.dtype.block_len());
                let staged: Dense = self.converted(source, if splits_blocks { Type::F32 } else { from.dtype })?;
                self.copy(staged.view(), target)
            }
        }
    }

    /// # Safety
    /// The first view may be written, and the second read meanwhile.
    unsafe fn copy_same_shape(&self, mut pair: [RawView; 2]) -> Result<()> {
        let quantized = pair.iter().any(|view| view.dtype().is_quantized());
        // Walking the target in memory order makes its writes sequential.
        let mut order = [0, 1, 2, 3];
        order[usize::from(quantized)..].sort_by_key(|&dim| (pair[0].shape()[dim] == 1, pair[0].layout.strides[dim]));
        pair = pair.map(|view| view.reordered(order));
        merge_dimensions(&mut pair);
        // SAFETY: the caller's promise.
        let (target, source) = unsafe { (pair[0].writable(), pair[1].readable()) };

        let nearest =
            (0..4).filter(|&dim| source.shape()[dim] > 1).min_by_key(|&dim| source.layout.strides[dim].wrapping_sub(1));
        if let Some(dim @ 1..) = nearest.filter(|_| !quantized && source.layout.strides[0] > 0) {
            let mut order = [0, 1, 2, 3];
            order.swap(1, dim);
            return self.copy_tiles(source.reordered(order), target.reordered(order));
        }
        if are_plain_rows(source.raw(), target.raw()) {
            // SAFETY: the caller's promise.
            return unsafe { self.move_rows(target.raw(), [(source, target.raw())]) };
        }
        if !quantized && target.shape()[0] <= SHORT_ROW && target.shape()[1] > 2 * SHORT_ROW {
            return self.copy_tiles(source.reordered([1, 0, 2, 3]), target.reordered([1, 0, 2, 3]));
        }
        let (len, cost) = (target.shape()[0], if quantized && source.dtype() != target.dtype() { 4 } else { 1 });
        let pieces = len.div_ceil(PIECE);
        let target = target.raw();
        self.workers.for_ranges_writing(
            &[target],
            target.layout.rows() * pieces,
            len.div_ceil(pieces) * cost + 16,
            |numbers| {
                // SAFETY: each piece goes to one task.
                let mut mover = unsafe { RowMover::new(source, target) };
                target.for_pieces(PIECE, numbers, |row, part| mover.copy(row, part.clone(), row, part.start))
            },
        )
    }

    /// Fills `target` with `a` and then `b` along dimension `dim`.
    pub fn join(&self, a: Source, b: Source, dim: usize, mut target: ViewMut) -> Result<()> {
        let (seam, len, safe) = (a.shape()[dim], target.shape()[dim], self.input(b)?);
        let (b, whole) = (safe.view(), target.raw());
        let (left, right) = (whole.narrowed(dim, 0..seam), whole.narrowed(dim, seam..len));
        if let Some(a) =
            a.apart().filter(|a| dim == 0 && are_plain_rows(a.raw(), left) && are_plain_rows(b.raw(), right))
        {
            // SAFETY: the target is ours, and both sources lie apart from it.
            return unsafe { self.move_rows(whole, [(a, left), (b, right)]) };
        }
        let is_rows =
            |view: &RawView| view.layout.has_contiguous_rows() && (SHORT_ROW..=PIECE).contains(&view.shape()[0]);
        let joins_rows = dim == 0 && !whole.layout.is_empty() && [a.raw(), b.raw(), left, right].iter().all(is_rows);
        let Some(a) = a.apart().filter(|_| joins_rows) else {
            self.copy(a, target.by_ref().narrowed(dim, 0..seam))?;
            return self.copy(b, target.narrowed(dim, seam..len));
        };
        // One pass writes the target as one stream.
        self.workers.for_ranges_writing(&[whole], whole.layout.rows(), len + 32, |numbers| {
            // SAFETY: each row goes to one task.
            let (mut first, mut second) = unsafe { (RowMover::new(a, left), RowMover::new(b, right)) };
            whole.rows(numbers).try_for_each(|row| {
                first.copy(row, 0..seam, row, 0)?;
                second.copy(row, 0..len - seam, row, 0)
            })
        })
    }

    /// Fills the rows of `whole` in one pass, from sources that each go with a part of it.
    ///
    /// # Safety
    /// Each pair [`are_plain_rows`]. `whole` may be written, and the sources read meanwhile.
    unsafe fn move_rows<const N: usize>(&self, whole: RawView, pairs: [(View, RawView); N]) -> Result<()> {
        let (lens, in_plane) = (pairs.map(|(_, part)| part.dtype().row_bytes(part.shape()[0])), whole.shape()[1]);
        let steps = pairs.map(|(source, part)| [source.layout.strides[1], part.layout.strides[1]]);
        self.workers.for_ranges_writing(&[whole], whole.layout.rows(), whole.shape()[0] + 16 * N, |mut numbers| {
            while let Some(row) = whole.rows(numbers.clone()).next() {
                let count = numbers.len().min(in_plane - row[0]);
                numbers.start += count;
                let starts =
                    pairs.each_ref().map(|(source, part)| [source.address(row, 0, 0), part.address(row, 0, 0)]);
                (0..N).for_each(|pair| claims::note(starts[pair][1], steps[pair][1], lens[pair], count));
                vectorized! {
                    let (starts, steps, lens) = (starts, steps, lens);
                    for index in 0..count {
                        for pair in 0..N {
                            let ([from, to], [step, to_step]) = (starts[pair], steps[pair]);
                            // SAFETY: the rows exist on both sides, and each goes to one task.
                            unsafe { bytes::copy_raw(from.add(index * step), to.add(index * to_step), lens[pair]) };
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Fills `target` with copies of `source`, whose shape divides its own.
    pub fn repeat(&self, source: Source, target: ViewMut) -> Result<()> {
        let (from, to) = (source.layout, target.layout);
        ensure!(to.is_empty() || from.repeats_to(to.shape), "{from} cannot be repeated to {to}");
        ensure!(
            from.dtype == to.dtype || !(from.dtype.is_quantized() || to.dtype.is_quantized()),
            "{from} and {to} differ in type"
        );
        if to.is_empty() {
            return Ok(());
        }
        let safe = self.input(source)?;
        let mut pair = [target.raw(), safe.view().raw()];
        merge_dimensions(&mut pair);
        // SAFETY: merging keeps the elements of `safe`.
        let (target, source) = (pair[0], unsafe { pair[1].readable() });
        let (len, period, dtype, step) = (target.shape()[0], source.shape()[0], to.dtype, target.layout.strides[0]);
        let pieces = len.div_ceil(PIECE);
        self.workers.for_ranges_writing(
            &[target],
            target.layout.rows() * pieces,
            len.div_ceil(pieces) + 16,
            |numbers| {
                // SAFETY: each piece goes to one task.
                let mut mover = unsafe { RowMover::new(source, target) };
                target.for_pieces(PIECE, numbers, |row, part| {
                    let (mut done, first) = (0, part.len().min(period));
                    while done < first {
                        let phase = (part.start + done) % period;
                        let run = (first - done).min(period - phase);
                        mover.copy(source.repeated_row(row), phase..phase + run, row, part.start + done)?;
                        done += run;
                    }
                    // The rest of the piece doubles what is there, after a head start for a single element.
                    let start = target.claim(row, part.start, part.len());
                    while done < part.len() {
                        let (from_step, most) = if done == 1 { (0, 31) } else { (step, done) };
                        let run = most.min(part.len() - done);
                        let next = start.wrapping_add(dtype.blocks(done) * step);
                        // SAFETY: both runs lie in this task's piece, one before element `done` and one from it.
                        unsafe { move_strided(start, from_step, next, step, dtype.block_bytes(), dtype.blocks(run)) };
                        done += run;
                    }
                    Ok(())
                })
            },
        )
    }

    /// For views that do not both run along dimension 0.
    fn copy_tiles(&self, source: View, target: ViewMut) -> Result<()> {
        let (target, [n0, n1, n2, n3]) = (target.raw(), target.shape());
        let (across, down) = (n0.div_ceil(TILE), n1.div_ceil(TILE));
        let (from, to) = (source.layout.strides, target.layout.strides);
        let words = source.dtype() == target.dtype() && [source.dtype().block_bytes(), from[1], to[0]] == [4; 3];
        let cost = n0.min(TILE) * n1.min(TILE) * if words { 2 } else { 6 };
        self.workers.for_ranges_writing(&[target], across * down * n2 * n3, cost, |tiles| {
            // SAFETY: each tile goes to one task.
            let mut mover = unsafe { RowMover::new(source, target) };
            for tile in tiles {
                let (i0, i1, plane) = (tile % across * TILE, tile / across % down * TILE, tile / across / down);
                let (part, rows) = (i0..n0.min(i0 + TILE), i1..n1.min(i1 + TILE));
                let row = |i1| [i1, plane % n2, plane / n2];
                if words {
                    let [from_start, to_start] =
                        [source.raw(), target].map(|view| view.address(row(i1), i0, part.len()));
                    claims::note(to_start, to[1], 4 * part.len(), rows.len());
                    // SAFETY: the tile lies inside both views, which are apart.
                    unsafe { transpose_words(from_start, from[0], to_start, to[1], part.len(), rows.len()) };
                } else {
                    rows.into_iter().try_for_each(|i1| mover.copy(row(i1), part.clone(), row(i1), i0))?;
                }
            }
            Ok(())
        })
    }
}

/// Whether each row of `target` gets the bytes of that row of `source` as they are, in one piece.
fn are_plain_rows(source: RawView, target: RawView) -> bool {
    (source.dtype(), source.shape()) == (target.dtype(), target.shape())
        && source.layout.has_contiguous_rows()
        && target.layout.has_contiguous_rows()
        && (1..=PIECE).contains(&target.shape()[0])
}

/// Copies parts of rows between two views that do not overlap. Each task makes its own.
pub(super) struct RowMover<'a> {
    source: View<'a>,
    target: RawView,
    reader: RowReader<'a>,
}

impl<'a> RowMover<'a> {
    /// # Safety
    /// The elements of `target` that it is asked to write exist, and no other task uses them.
    #[inline]
    pub unsafe fn new(source: View<'a>, target: RawView) -> Self {
        Self { source, target, reader: RowReader::new(source) }
    }

    /// Copies `part` of the source's row `row` into the target's row `to_row`, from its element `to_start`.
    #[inline]
    pub fn copy(&mut self, row: Row, part: Range<usize>, to_row: Row, to_start: usize) -> Result<()> {
        let (source, target, len) = (&self.source, &self.target, part.len());
        let (from, to) = (source.address(row, part.start, len), target.claim(to_row, to_start, len));
        let (step, to_step, dtype) = (source.layout.strides[0], target.layout.strides[0], source.dtype());
        let exceeds_f32 = |dtype: Type| dtype.is_integer() || dtype == Type::F64;
        // SAFETY: both sides hold the part and are apart, and the target's is this task's to write.
        unsafe {
            if dtype == target.dtype() {
                move_strided(from, step, to, to_step, dtype.block_bytes(), dtype.blocks(len));
            } else if exceeds_f32(dtype) && exceeds_f32(target.dtype()) {
                (0..len).for_each(|i| convert_exactly(from.add(i * step), dtype, to.add(i * to_step), target.dtype()));
            } else if target.has_plain_rows() {
                source.read(row, part.start, std::slice::from_raw_parts_mut(to.cast(), len))?;
            } else {
                target.write(to_row, to_start, self.reader.part(row, part)?)?;
            }
        }
        Ok(())
    }
}

/// One element between integer types and F64, saturating.
unsafe fn convert_exactly(from: *const u8, from_type: Type, to: *mut u8, to_type: Type) {
    // SAFETY: the caller passes one element of each type.
    unsafe {
        let value = match from_type {
            Type::I8 => from.cast::<i8>().read().into(),
            Type::I16 => from.cast::<i16>().read_unaligned().into(),
            Type::I32 => from.cast::<i32>().read_unaligned().into(),
            Type::I64 => from.cast::<i64>().read_unaligned(),
            _ => from.cast::<f64>().read_unaligned() as i64,
        };
        match to_type {
            Type::I8 => to.cast::<i8>().write(value as f64 as i8),
            Type::I16 => to.cast::<i16>().write_unaligned(value as f64 as i16),
            Type::I32 => to.cast::<i32>().write_unaligned(value as f64 as i32),
            Type::I64 => to.cast::<i64>().write_unaligned(value),
            _ => to.cast::<f64>().write_unaligned(value as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Layout;

    /// A random slice of a random permutation of `memory`.
    fn random_view(random: &mut fastrand::Rng, memory: &mut [u64], dtype: Type, shape: [usize; 4]) -> RawView {
        let (mut order, mut strides) = ([0, 1, 2, 3], [0; 4]);
        random.shuffle(&mut order);
        let mut stride = dtype.block_bytes() * random.usize(1..3);
        for dim in order {
            strides[dim] = stride;
            stride *= shape[dim] + random.usize(..2);
        }
        let layout = Layout { dtype, shape, strides };
        assert!(layout.span() + 64 <= size_of_val(memory));
        RawView::new(memory[random.usize(..8)..].as_mut_ptr().cast(), layout)
    }

    fn values(view: View) -> Vec<f32> {
        let mut values = vec![0.0; view.layout.elements()];
        let rows = view.rows(0..view.layout.rows()).zip(values.chunks_mut(view.shape()[0]));
        rows.for_each(|(row, values)| view.read(row, 0, values).unwrap());
        values
    }

    #[test]
    fn any_view_copies_to_any_other_even_when_they_overlap() {
        let mut random = fastrand::Rng::with_seed(2);
        let types = [Type::F32, Type::F32, Type::F32, Type::F16, Type::BF16, Type::I8, Type::I64, Type::F64];
        let (mut first, mut second) = (vec![0; 1 << 19], vec![0; 1 << 19]);
        for round in 0..400 {
            let mut shape = [80, 80, 3, 3].map(|most| random.usize(1..=most));
            random.shuffle(&mut shape);
            let [from, to] = [(); 2].map(|()| types[random.usize(..types.len())]);
            let source = random_view(&mut random, &mut first, from, shape);
            if round % 3 == 0 {
                random.shuffle(&mut shape);
            }
            let target = random_view(&mut random, if round % 4 == 0 { &mut first } else { &mut second }, to, shape);
            // SAFETY: both lie inside their vectors, and the source knows of the target.
            let (mut filled, source, mut target) =
                unsafe { (source.writable(), source.source(target.addresses()), target.writable()) };
            for row in source.rows(0..source.layout.rows()) {
                let numbers: Vec<_> = (0..source.shape()[0]).map(|_| f32::from(random.i8(..))).collect();
                filled.write(row, 0, &numbers).unwrap();
            }
            let expected = values(filled.as_view());
            Exec::exactly(1 + round % 3, false).copy(source, target.by_ref()).unwrap();
            assert!(values(target.as_view()) == expected, "{} to {}", source.layout, target.layout);
        }
    }

    #[test]
    fn large_integers_survive() {
        let mut wide = [0i64];
        Exec::serial(false).copy(View::over(&[i32::MAX - 1], [1; 4]), ViewMut::over(&mut wide, [1; 4])).unwrap();
        assert_eq!(wide, [i64::from(i32::MAX - 1)]);
    }
}
