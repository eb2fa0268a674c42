//! Products that sum over the rows of their operands.

use std::ops::Range;

use super::{Operands, Weights, multiply, multiply_weights};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Dense, Epilogue, Exec, Source, Strided, View, ViewMut};

/// Quantized rows cannot be transposed as they are, so squares of this side are decoded: whole blocks of any type.
const SIDE: usize = 1024;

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
