//! The row engine: gives a kernel plain `f32` slices, whatever the types and strides of its tensors.

use std::ops::Range;

use super::view::merge_dimensions;
use super::{Dense, Exec, Row, Scratch, View};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::Layout;

/// Elements of a pointwise op that are handled at a time: whole blocks of any type, and small enough to stay in L1.
const PIECE: usize = 1024;
/// Operands of [`Exec::map_elements`], the output included.
const MAX_OPERANDS: usize = 6;

/// Reads one view's rows, lending them where they are `f32` already. Each task makes its own.
pub struct RowReader {
    view: View,
    lends: bool,
    buffer: Option<Scratch<f32>>,
}

/// At least `len` floats, which are only allocated when first needed.
fn room(buffer: &mut Option<Scratch<f32>>, len: usize) -> Result<&mut [f32]> {
    let large_enough = buffer.take().filter(|buffer| buffer.len() >= len);
    Ok(&mut buffer.insert(large_enough.map_or_else(|| Scratch::new(len), Ok)?)[..len])
}

impl RowReader {
    /// Nothing may write the view while its rows are in use: see [`Exec::input`].
    #[inline]
    pub fn new(view: View) -> Self {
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
struct RowWriter {
    view: View,
    lends: bool,
    buffer: Option<Scratch<f32>>,
}

impl RowWriter {
    #[inline]
    fn new(view: View, in_place: bool) -> Self {
        Self { view, lends: !in_place && view.has_plain_rows(), buffer: None }
    }

    #[inline]
    fn fill(&mut self, row: Row, part: Range<usize>, body: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        if self.lends {
            let start = self.view.claim(row, part.start, part.len());
            // SAFETY: the elements exist and are aligned floats; no input overlaps them, and no other task has them.
            return body(unsafe { std::slice::from_raw_parts_mut(start.cast(), part.len()) });
        }
        let buffer = room(&mut self.buffer, part.len())?;
        body(buffer)?;
        self.view.write(row, part.start, buffer)
    }
}

type RowKernel<'a, const N: usize> = &'a (dyn Fn(Row, [&[f32]; N], &mut [f32]) -> Result<()> + Sync);
type ElementKernel<'a, const N: usize> = &'a (dyn Fn([&[f32]; N], &mut [f32]) + Sync);

/// Sources that the output cannot damage before they are read.
struct Inputs<const N: usize> {
    views: [View; N],
    /// Whether some source is the very memory of the output.
    in_place: bool,
    _copies: Vec<Dense>,
}

impl Exec<'_> {
    #[inline]
    fn inputs<const N: usize>(&self, output: View, mut views: [View; N]) -> Result<Inputs<N>> {
        let (mut in_place, mut copies) = (false, Vec::new());
        for view in views.iter_mut().filter(|view| view.overlaps(output)) {
            if view.is_same_memory(output) && !output.layout.is_tangled() {
                in_place = true;
            } else {
                let copy = self.converted(*view, view.dtype())?;
                *view = copy.view();
                copies.push(copy);
            }
        }
        Ok(Inputs { views, in_place, _copies: copies })
    }

    /// Calls `kernel` for each row of `output`, with that row of each source. Sources are repeated along dimensions 1 to
    /// 3, and their rows may have any length. `cost` is the work for each element, 1 for an addition.
    pub fn map_rows<const N: usize>(
        &self,
        output: View,
        sources: [View; N],
        cost: usize,
        kernel: impl Fn(Row, [&[f32]; N], &mut [f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.rows_by(output, sources, cost, &kernel)
    }

    fn rows_by<const N: usize>(
        &self,
        output: View,
        sources: [View; N],
        cost: usize,
        kernel: RowKernel<N>,
    ) -> Result<()> {
        if output.layout.is_empty() {
            return Ok(());
        }
        if let Some(source) = sources.iter().find(|source| source.layout.rows() == 0) {
            bail!("{} has no rows to compute {} from", source.layout, output.layout);
        }
        let Inputs { views, in_place, _copies } = self.inputs(output, sources)?;
        let longest = views.iter().fold(output.shape()[0], |longest, view| longest.max(view.shape()[0]));
        self.for_ranges(output.layout.rows(), longest.saturating_mul(cost) + 32, |numbers| {
            let (mut readers, mut writer) = (views.map(RowReader::new), RowWriter::new(output, in_place));
            for row in output.rows(numbers) {
                let mut inputs = [&[][..]; N];
                for (input, reader) in inputs.iter_mut().zip(&mut readers) {
                    *input = reader.row(reader.view.repeated_row(row))?;
                }
                writer.fill(row, 0..output.shape()[0], |values| kernel(row, inputs, values))?;
            }
            Ok(())
        })
    }

    /// Calls `kernel` on pieces of equal length that cover `output`. Sources are repeated along all four dimensions.
    pub fn map_elements<const N: usize>(
        &self,
        output: View,
        sources: [View; N],
        cost: usize,
        kernel: impl Fn([&[f32]; N], &mut [f32]) + Sync,
    ) -> Result<()> {
        self.elements_by(output, sources, cost, &kernel)
    }

    fn elements_by<const N: usize>(
        &self,
        output: View,
        sources: [View; N],
        cost: usize,
        kernel: ElementKernel<N>,
    ) -> Result<()> {
        const { assert!(N < MAX_OPERANDS) };
        if output.layout.is_empty() {
            return Ok(());
        }
        let len = output.layout.elements();
        let is_slice = |view: &View| view.layout == Layout::packed(Type::F32, output.shape()) && view.has_plain_rows();
        let apart = |view: &View| view.data.addr().abs_diff(output.data.addr()) >= 4 * len;
        if len <= PIECE && is_slice(&output) && sources.iter().all(|view| is_slice(view) && apart(view)) {
            // SAFETY: each view is `len` aligned floats, and no source overlaps the output.
            unsafe {
                let inputs = sources.map(|view| std::slice::from_raw_parts(view.data.cast(), len));
                kernel(inputs, std::slice::from_raw_parts_mut(output.data.cast(), len));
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
        self.for_ranges(output.layout.rows() * pieces, row_len.div_ceil(pieces) * cost + 32, |numbers| {
            let mut readers: [_; N] = std::array::from_fn(|index| RowReader::new(operands[index + 1]));
            let mut writer = RowWriter::new(output, in_place);
            output.for_pieces(PIECE, numbers, |row, part| {
                let mut inputs = [&[][..]; N];
                for (input, reader) in inputs.iter_mut().zip(&mut readers) {
                    *input = reader.repeated_part(reader.view.repeated_row(row), part.clone())?;
                }
                writer.fill(row, part, |values| {
                    kernel(inputs, values);
                    Ok(())
                })
            })
        })
    }
}
