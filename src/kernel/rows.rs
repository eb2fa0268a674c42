//! The row engine: gives a kernel plain `f32` slices, whatever the types and strides of its tensors.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::cut::TASK_COST;
use super::view::merge_dimensions;
use super::{Dense, Exec, Path, RawView, Row, Scratch, Source, View, ViewMut, claims};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::Layout;

/// Elements of a pointwise op that are handled at a time: whole blocks of any type, and small enough to stay in L1.
const PIECE: usize = 1024;
/// Operands of [`Exec::map_elements`], the output included.
const MAX_OPERANDS: usize = 6;

/// Reads one view's rows, lending them where they are `f32` already. Each task makes its own.
pub struct RowReader<'a> {
    view: View<'a>,
    lends: bool,
    buffer: Option<Scratch<f32>>,
}

/// At least `len` floats, which are only allocated when first needed.
fn room(buffer: &mut Option<Scratch<f32>>, len: usize) -> Result<&mut [f32]> {
    let large_enough = buffer.take().filter(|buffer| buffer.len() >= len);
    Ok(&mut buffer.insert(large_enough.map_or_else(|| Scratch::new(len), Ok)?)[..len])
}

impl<'a> RowReader<'a> {
    #[inline]
    pub fn new(view: View<'a>) -> Self {
        Self { view, lends: view.has_plain_rows(), buffer: None }
    }

    #[inline]
    pub fn row(&mut self, row: Row) -> Result<&[f32]> {
        self.part(row, 0..self.view.shape()[0])
    }

    /// Part of a row; whole blocks, if it is quantized.
    #[inline]
    pub fn part(&mut self, row: Row, part: Range<usize>) -> Result<&[f32]> {
        if self.lends {
            let start = self.view.address(row, part.start, part.len());
            // SAFETY: the elements exist and are aligned floats.
            return Ok(unsafe { std::slice::from_raw_parts(start.cast(), part.len()) });
        }
        let buffer = room(&mut self.buffer, part.len())?;
        self.view.read(row, part.start, buffer)?;
        Ok(buffer)
    }

    /// Part of a row that is repeated without end.
    #[inline]
    fn repeated_part(&mut self, row: Row, part: Range<usize>) -> Result<&[f32]> {
        let period = self.view.shape()[0];
        let start = if part.start < period { part.start } else { part.start % period };
        if start + part.len() <= period {
            return self.part(row, start..start + part.len());
        }
        let buffer = room(&mut self.buffer, part.len())?;
        let (tail, len) = (period - start, buffer.len());
        let mut filled = period.min(len);
        self.view.read(row, start, &mut buffer[..tail])?;
        self.view.read(row, 0, &mut buffer[tail..filled])?;
        if period == 1 {
            let value = buffer[0];
            buffer.fill(value);
            return Ok(buffer);
        }
        while filled < len {
            buffer.copy_within(..filled.min(len - filled), filled);
            filled *= 2;
        }
        Ok(buffer)
    }
}

/// Writes one view's rows, through a buffer where they are not `f32` or an input is the same memory.
pub(super) struct RowWriter {
    view: RawView,
    lends: bool,
    buffer: Option<Scratch<f32>>,
}

impl RowWriter {
    #[inline]
    pub fn new(view: RawView, in_place: bool) -> Self {
        Self { view, lends: !in_place && view.has_plain_rows(), buffer: None }
    }

    /// # Safety
    /// The elements exist, no other task has them, and no input overlaps them unless the writer is `in_place`.
    #[inline]
    pub unsafe fn fill(
        &mut self,
        row: Row,
        part: Range<usize>,
        body: impl FnOnce(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        if self.lends {
            let start = self.view.claim(row, part.start, part.len());
            // SAFETY: the caller's promise, and the elements are aligned floats.
            return body(unsafe { std::slice::from_raw_parts_mut(start.cast(), part.len()) });
        }
        let buffer = room(&mut self.buffer, part.len())?;
        body(buffer)?;
        // SAFETY: the caller's promise.
        unsafe { self.view.write(row, part.start, buffer) }
    }
}

type RowKernel<'a, const N: usize> = &'a (dyn Fn(Row, [&[f32]; N], &mut [f32]) -> Result<()> + Sync);
type ElementKernel<'a, const N: usize> = &'a (dyn Fn([&[f32]; N], &mut [f32]) + Sync);

/// Sources that the output cannot damage before they are read.
struct Inputs<const N: usize> {
    /// Readable by a task at the places that it has yet to write.
    views: [RawView; N],
    /// Whether some source is the very memory of the output.
    in_place: bool,
    _copies: Vec<Dense<'static>>,
}

impl Exec<'_> {
    #[inline]
    fn inputs<const N: usize>(&self, output: RawView, sources: [Source; N]) -> Result<Inputs<N>> {
        let (mut views, mut in_place, mut copies) = (sources.map(|source| source.raw()), false, Vec::new());
        for (view, source) in views.iter_mut().zip(sources).filter(|(view, _)| view.overlaps(&output)) {
            if view.is_same_memory(&output) && !output.layout.may_overlap_itself() {
                in_place = true;
            } else {
                Path::CopiedRowSource.note();
                let copy = self.converted(source, view.dtype())?;
                *view = copy.view().raw();
                copies.push(copy);
            }
        }
        Ok(Inputs { views, in_place, _copies: copies })
    }

    /// Calls `kernel` for each row of `output`, with that row of each source. Sources are repeated along dimensions 1 to
    /// 3, and their rows may have any length. `cost` is the work for each element, 1 for an addition.
    pub fn map_rows<const N: usize>(
        &self,
        output: ViewMut,
        sources: [Source; N],
        cost: usize,
        kernel: impl Fn(Row, [&[f32]; N], &mut [f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.rows_by(output, sources, cost, &kernel)
    }

    fn rows_by<const N: usize>(
        &self,
        output: ViewMut,
        sources: [Source; N],
        cost: usize,
        kernel: RowKernel<N>,
    ) -> Result<()> {
        let output = output.raw();
        if output.layout.is_empty() {
            return Ok(());
        }
        if let Some(source) = sources.iter().find(|source| source.layout.rows() == 0) {
            bail!("{} has no rows to compute {} from", source.layout, output.layout);
        }
        let Inputs { views, in_place, _copies } = self.inputs(output, sources)?;
        Path::RowsInPlace.note_if(in_place);
        let longest = views.iter().fold(output.shape()[0], |longest, view| longest.max(view.shape()[0]));
        self.workers.for_ranges_writing(&[output], output.layout.rows(), longest.saturating_mul(cost) + 32, |numbers| {
            // SAFETY: a source lies apart from the output, or each row on the one that is computed from it.
            let mut readers = views.map(|view| RowReader::new(unsafe { view.readable() }));
            let mut writer = RowWriter::new(output, in_place);
            for row in output.rows(numbers) {
                let mut inputs = [&[][..]; N];
                for (input, reader) in inputs.iter_mut().zip(&mut readers) {
                    *input = reader.row(reader.view.repeated_row(row))?;
                }
                // SAFETY: the output is ours, and the row is this task's.
                unsafe { writer.fill(row, 0..output.shape()[0], |values| kernel(row, inputs, values))? };
            }
            Ok(())
        })
    }

    /// Calls `kernel` on pieces of equal length that cover `output`. Sources are repeated along all four dimensions.
    pub fn map_elements<const N: usize>(
        &self,
        output: ViewMut,
        sources: [Source; N],
        cost: usize,
        kernel: impl Fn([&[f32]; N], &mut [f32]) + Sync,
    ) -> Result<()> {
        self.elements_by(output, sources, cost, &kernel, false)
    }

    /// [`Self::map_elements`] for a kernel that finds the earlier values of `output` in the slice that it writes.
    pub fn update_elements<const N: usize>(
        &self,
        output: ViewMut,
        sources: [Source; N],
        cost: usize,
        kernel: impl Fn([&[f32]; N], &mut [f32]) + Sync,
    ) -> Result<()> {
        Path::UpdatedElements.note();
        self.elements_by(output, sources, cost, &kernel, true)
    }

    fn elements_by<const N: usize>(
        &self,
        output: ViewMut,
        sources: [Source; N],
        cost: usize,
        kernel: ElementKernel<N>,
        updates: bool,
    ) -> Result<()> {
        const { assert!(N < MAX_OPERANDS) };
        let output = output.raw();
        if output.layout.is_empty() {
            return Ok(());
        }
        let len = output.layout.elements();
        let is_slice =
            |view: RawView| view.layout == Layout::packed(Type::F32, output.shape()) && view.has_plain_rows();
        let is_safe = |view: &Source| !(1..4 * len).contains(&view.data.addr().abs_diff(output.data.addr()));
        let is_small = len.saturating_mul(cost) < 2 * TASK_COST;
        if is_small && is_slice(output) && sources.iter().all(|view| is_slice(view.raw()) && is_safe(view)) {
            let (inputs, output) = (sources.map(|view| view.data.cast::<f32>()), output.data.cast::<f32>());
            Path::SmallSliceInPlace.note_if(inputs.contains(&output));
            for start in (0..len).step_by(PIECE) {
                // SAFETY: each view is `len` aligned floats, and each source is the output or lies apart from it.
                unsafe {
                    map_piece(kernel, inputs.map(|input| input.add(start)), output.add(start), PIECE.min(len - start))
                };
            }
            return Ok(());
        }

        if let Some(source) = sources.iter().find(|source| !source.layout.repeats_to(output.shape())) {
            bail!("{} cannot be repeated to {}", source.layout, output.layout);
        }
        let Inputs { views, in_place, _copies } = self.inputs(output, sources)?;
        let mut operands = [output; MAX_OPERANDS];
        operands[1..=N].copy_from_slice(&views);
        merge_dimensions(&mut operands[..=N]);
        let (output, row_len) = (operands[0], operands[0].shape()[0]);
        let pieces = row_len.div_ceil(PIECE);
        let (items, cost) = (output.layout.rows() * pieces, row_len.div_ceil(pieces) * cost + 32);
        let plain = |view: &RawView| view.repeated_to(output.shape()).filter(RawView::has_plain_rows);
        if operands[..=N].iter().all(|view| view.shape()[0] == row_len && plain(view).is_some()) {
            let inputs: [_; N] = std::array::from_fn(|index| plain(&operands[index + 1]).expect("that was checked"));
            Path::PlainPiecesInPlace.note_if(in_place);
            return self.workers.for_ranges_writing(&[output], items, cost, |numbers| {
                output.for_pieces(PIECE, numbers, |[i1, i2, i3], part| {
                    let start = |RawView { data, layout: Layout { strides, .. }, .. }: &RawView| {
                        data.wrapping_add(4 * part.start + i1 * strides[1] + i2 * strides[2] + i3 * strides[3]).cast()
                    };
                    claims::note(start(&output), 4, 4, part.len());
                    let inputs = inputs.each_ref().map(|input| start(input).cast());
                    // SAFETY: every view has this piece, that of the output is this task's, and a source lies apart
                    // from the output or is the same memory.
                    unsafe { map_piece(kernel, inputs, start(&output).cast(), part.len()) };
                    Ok(())
                })
            });
        }
        Path::ConvertedPiecesInPlace.note_if(in_place);
        self.workers.for_ranges_writing(&[output], items, cost, |numbers| {
            // SAFETY: a source lies apart from the output, or each piece on the one that is computed from it.
            let mut readers: [_; N] =
                std::array::from_fn(|index| RowReader::new(unsafe { operands[index + 1].readable() }));
            let mut writer = RowWriter::new(output, in_place);
            output.for_pieces(PIECE, numbers, |row, part| {
                let mut inputs = [&[][..]; N];
                for (input, reader) in inputs.iter_mut().zip(&mut readers) {
                    *input = reader.repeated_part(reader.view.repeated_row(row), part.clone())?;
                }
                let (reads_first, start) = (updates && !writer.lends, part.start);
                let compute = |values: &mut [f32]| {
                    if reads_first {
                        // SAFETY: the piece is this task's, and `values` is a buffer.
                        unsafe { output.readable() }.read(row, start, values)?;
                    }
                    kernel(inputs, values);
                    Ok(())
                };
                // SAFETY: the output is ours, and the piece is this task's.
                unsafe { writer.fill(row, part, compute) }
            })
        })
    }
}

/// Calls `kernel` on up to a [`PIECE`] of floats as they lie. An input that is the output is read from a copy.
///
/// # Safety
/// Each has `len` aligned floats. The output may be written, and each input is the output or lies apart from it.
#[inline]
unsafe fn map_piece<const N: usize>(kernel: ElementKernel<N>, inputs: [*mut f32; N], output: *mut f32, len: usize) {
    #[repr(align(64))]
    struct Room([MaybeUninit<f32>; PIECE]);
    let mut room = Room([MaybeUninit::uninit(); PIECE]);
    // SAFETY: the caller's promise, and no slice of the output is in use when it is lent for writing.
    unsafe {
        let lend = |start: *mut f32| std::slice::from_raw_parts(start, len);
        let copy: &[f32] = if inputs.contains(&output) { room.0[..len].write_copy_of_slice(lend(output)) } else { &[] };
        let inputs = inputs.map(|input| if input == output { copy } else { lend(input) });
        kernel(inputs, std::slice::from_raw_parts_mut(output, len));
    }
}
