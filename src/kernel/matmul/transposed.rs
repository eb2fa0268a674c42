//! Products that sum over the rows of their operands.

use std::ops::Range;

use super::{Operands, STRIP, Weights, multiply, multiply_weights};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Dense, Epilogue, Exec, Path, Scratch, Source, Strided, View, ViewMut};

/// Quantized rows cannot be transposed as they are, so squares of this side are decoded: whole blocks of any type.
const SIDE: usize = 1024;
/// With so few columns, packing the squares would take longer than multiplying them.
const FEW_COLUMNS: usize = 8;
/// The rows that one task sums. It does not depend on the threads, so neither do the bits.
const RUN: usize = 8 * STRIP;
/// Rows that are decoded and then added in one pass over the sums.
const GROUP: usize = 4;

/// `output[m, n] = Σ a[m, k] · b[n, k]`, with dimensions 2 and 3 as in [`multiply`].
pub fn multiply_transposed(exec: &Exec, a: Weights<Source>, b: Source, mut output: ViewMut) -> Result<()> {
    let ([rows, depth, a2, a3], [_, columns, n2, n3]) = (a.shape(), output.shape());
    if !a.stored.dtype().is_quantized() && !b.dtype().is_quantized() {
        return multiply(exec, transposed(a.stored), transposed(b), output);
    }
    if depth == 0 || output.layout.is_empty() {
        return exec.map_elements(output, [], 1, |[], sums| sums.fill(0.0));
    }
    let (safe_a, safe_b) = (exec.input(a.stored)?, exec.input(b)?);
    let (a, b) = (a.stored_in(safe_a.view()), Weights::plain(safe_b.view()));
    for (i3, i2) in (0..n3).flat_map(|i3| (0..n2).map(move |i2| (i3, i2))) {
        let mut output = output.by_ref().narrowed(2, i2..i2 + 1).narrowed(3, i3..i3 + 1);
        if a.stored.dtype().is_quantized() && columns <= FEW_COLUMNS && !exec.is_reference() {
            let factors = floats(exec, b, [i2, i3], 0..columns, 0..depth)?;
            sum_rows(exec, a, [i2 / (n2 / a2), i3 / (n3 / a3)], &exec.read(factors.view())?, output)?;
            continue;
        }
        for (k, m) in pieces(depth).flat_map(|k| pieces(rows).map(move |m| (k.clone(), m))) {
            let left = floats(exec, a, [i2 / (n2 / a2), i3 / (n3 / a3)], m.clone(), k.clone())?;
            for n in pieces(columns) {
                let right = floats(exec, b, [i2, i3], n.clone(), k.clone())?;
                let operands = Operands::new(Weights::plain(transposed(left.view())), transposed(right.view()));
                let epilogue = if k.start == 0 { Epilogue::default() } else { Epilogue::ACCUMULATE };
                let sums = output.by_ref().narrowed(0, m.clone()).narrowed(1, n);
                multiply_weights(exec, Operands { epilogue, ..operands }, sums)?;
            }
        }
    }
    Ok(())
}

/// Adds up the rows of one matrix of `a` as they are decoded. `factors` has one for each column of the output, row by row.
fn sum_rows(exec: &Exec, a: Weights<View>, matrix: [usize; 2], factors: &[f32], output: ViewMut) -> Result<()> {
    Path::SummedRows.note();
    let ([len, depth, ..], columns) = (a.shape(), output.shape()[1]);
    let mut partial = Scratch::<f32>::new(len * columns * depth.div_ceil(RUN))?;
    let runs = ViewMut::over(&mut partial, [len * columns, depth.div_ceil(RUN), 1, 1]);
    exec.map_rows(runs, [], RUN, |[run, ..], [], sums| {
        sums.fill(0.0);
        let mut decoded = Scratch::<[f32; SIDE]>::new(GROUP)?;
        for first in (run * RUN..depth.min((run + 1) * RUN)).step_by(STRIP) {
            let strip = a.rows(matrix, first..depth.min(first + STRIP))?;
            for (part, top) in
                pieces(len).flat_map(|part| (0..STRIP).step_by(GROUP).map(move |top| (part.clone(), top)))
            {
                let count = depth.saturating_sub(first + top).min(GROUP);
                for (row, values) in decoded.iter_mut().enumerate() {
                    match row < count {
                        true => strip.view().read([top + row, 0, 0], part.start, &mut values[..part.len()])?,
                        false => values.fill(0.0),
                    }
                }
                for (column, sums) in sums.chunks_mut(len).enumerate() {
                    let factor = |row| if row < count { factors[(first + top + row) * columns + column] } else { 0.0 };
                    add_scaled_rows(&decoded, std::array::from_fn(factor), &mut sums[part.clone()]);
                }
            }
        }
        Ok(())
    })?;
    let partial = &partial[..];
    exec.map_rows(output, [], depth.div_ceil(RUN), |[column, ..], [], sums| {
        sums.fill(0.0);
        for run in partial.chunks(len).skip(column).step_by(columns) {
            vectorized! { sums.iter_mut().zip(run).for_each(|(sum, term)| *sum += term) }
        }
        Ok(())
    })
}

fn add_scaled_rows(rows: &[[f32; SIDE]], factors: [f32; GROUP], sums: &mut [f32]) {
    vectorized! {
        let rows: [&[f32]; GROUP] = std::array::from_fn(|row| &rows[row][..sums.len()]);
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = (0..GROUP).fold(*sum, |sum, row| rows[row][at].mul_add(factors[row], sum));
        }
    }
}

fn transposed<A>(view: Strided<A>) -> Strided<A> {
    view.reordered([1, 0, 2, 3])
}

fn pieces(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(SIDE).map(move |start| start..len.min(start + SIDE))
}

/// Part of some rows of one matrix, in a type that is not quantized.
fn floats<'a>(
    exec: &Exec,
    operand: Weights<View<'a>>,
    [m2, m3]: [usize; 2],
    part: Range<usize>,
    rows: Range<usize>,
) -> Result<Dense<'a>> {
    if !operand.stored.dtype().is_quantized() {
        return Ok(Dense::lent(operand.stored_rows([m2, m3], rows).narrowed(0, part)));
    }
    let mut decoded = Dense::temporary(Type::F32, [part.len(), rows.len(), 1, 1])?;
    exec.map_rows(decoded.view_mut(), [], 2, |[row, ..], [], values| {
        operand.read([rows.start + row, m2, m3], part.start, values)
    })?;
    Ok(decoded)
}
