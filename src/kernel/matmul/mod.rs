//! Matrix products. Their operands are [`View`]s, so an engine may read any of them at any time.

mod across;
mod bands;
mod bf16;
mod blocking;
mod driver;
mod early;
mod ending;
mod engine;
mod float;
mod hadamard;
mod integer;
mod outer;
pub mod packed;
mod quantize;
mod reference;
mod strips;
mod tabled;
#[cfg(test)]
mod tests;
mod token;
mod transposed;
mod walker;
mod weights;

use std::ops::{Deref, Range};

pub use bands::MAX_DEPTH;
pub use early::{EarlyResult, multiply_early};
pub use hadamard::hadamard;
pub use strips::Strips;
pub use tabled::TabledProduct;
pub use transposed::multiply_transposed;
pub use weights::{STRIP, Weights};

use self::bands::{Bands, Pairing};
pub(super) use self::driver::{CACHE_WAY_BYTES, Packed};
use self::ending::Addends;
pub(super) use self::ending::{Ending, Rows};
pub(super) use self::engine::{Prefetch, Twin};
pub(super) use self::float::{DOT_COLUMNS, Stored, StripReader, dot_rows};
pub use self::integer::IntegerEngine;
pub(super) use self::outer::{Outer, OuterKernel, RunOuter, RunSpread};
use self::token::Meeting;

use super::epilogue::Block;
use super::{Epilogue, Exec, Path, RawView, Row, Source, Term, View, ViewMut};
use crate::error::Result;
use crate::simd::Level;
use crate::sys::memory::try_filled;

/// The depth of a product is handled in slices of this many elements: whole blocks of any type.
const SLICE: usize = 256;

/// Fills the last slice from the gate's product and the other one.
pub type Combine<'a> = &'a (dyn Fn(&[f32], &[f32], &mut [f32]) + Sync);

/// A second product on the same inputs, with weights that are stored like the first.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub weights: Weights<View<'a>>,
    pub combine: Combine<'a>,
}

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub weights: Weights<View<'a>>,
    pub inputs: View<'a>,
    /// The reference code takes none.
    pub gate: Option<Gate<'a>>,
    pub epilogue: Epilogue<'a>,
    pub options: Options,
}

impl<'a> Operands<'a> {
    pub fn new(weights: Weights<View<'a>>, inputs: View<'a>) -> Self {
        Self { weights, inputs, gate: None, epilogue: Epilogue::default(), options: Options::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Keeps the inputs in `f32` even though the weights are quantized.
    pub exact_inputs: bool,
    /// Lets the inputs be rounded to BF16 where the weights are BF16 and that is faster.
    pub bf16_inputs: bool,
    /// The inputs are a tensor, whose changes the caches hear of, so the next product may reuse their packed form.
    pub share_inputs: bool,
}

/// One row of the inputs, and the row of the output that it gives.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Column {
    input: Row,
    output: Row,
}

/// Columns that meet one matrix of the weights.
struct Run {
    /// The matrix's index along dimensions 2 and 3.
    matrix: [usize; 2],
    columns: Range<usize>,
}

/// Some columns of any product, batched or routed.
struct Product<'a> {
    operands: Operands<'a>,
    /// Ours to write.
    output: RawView,
    columns: Vec<Column>,
    runs: Vec<Run>,
}

impl<'a> Deref for Product<'a> {
    type Target = Operands<'a>;

    fn deref(&self) -> &Operands<'a> {
        &self.operands
    }
}

/// `output[m, n] = Σ weights[k, m] · inputs[k, n]` for each index of dimensions 2 and 3, along which each matrix of
/// weights serves a run of consecutive inputs. Any types and strides will do.
pub fn multiply<'a>(
    exec: &Exec,
    weights: impl Into<Source<'a>>,
    inputs: impl Into<Source<'a>>,
    output: ViewMut,
) -> Result<()> {
    let (weights, inputs) = (exec.input(weights.into())?, exec.input(inputs.into())?);
    multiply_weights(exec, Operands::new(Weights::plain(weights.view()), inputs.view()), output)
}

/// [`multiply`] for weights that may be interleaved, and with what may follow.
pub fn multiply_weights(exec: &Exec, operands: Operands, output: ViewMut) -> Result<()> {
    if output.layout.is_empty() {
        return Ok(());
    }
    let ([_, _, w2, w3], [_, n1, n2, n3]) = (operands.weights.shape(), output.shape());
    if [n1, n2, n3] == [1; 3] && token::takes(exec, &operands, &output.raw()) {
        let meeting = Meeting { operands: &operands, matrix: 0, input: [0; 3], output: &output.raw(), row: [0; 3] };
        // SAFETY: the product was taken.
        return unsafe { token::multiply(exec, [meeting].into_iter()) };
    }
    let (served2, served3) = (n2 / w2, n3 / w3);
    let served = output.raw().narrowed(2, 0..served2).narrowed(3, 0..served3);
    let list = |bands: &mut Bands| {
        let count = served.layout.rows();
        (0..w3).flat_map(|m3| (0..w2).map(move |m2| [m2, m3])).try_for_each(|matrix @ [m2, m3]| {
            let rows = served.rows(0..count).map(|[i1, i2, i3]| [i1, m2 * served2 + i2, m3 * served3 + i3]);
            bands.add_run(matrix, count, rows.map(|row| Column { input: row, output: row }))
        })
    };
    operands.compute(exec, output, &Pairing { columns: n1 * n2 * n3, runs: w2 * w3, list: &list })
}

/// Multiplies each input by the matrix that `ids` names for its row of the output; -1 gives zeros.
pub fn multiply_routed(exec: &Exec, operands: Operands, ids: &[i32], mut output: ViewMut) -> Result<()> {
    Path::Routed.note();
    let experts = operands.weights.shape()[2];
    // An expert that is named several times meets several columns, which may be summed in another order.
    let is_new_expert = |(place, id): (usize, &i32)| (*id as usize) < experts && !ids[..place].contains(id);
    if output.shape()[2] == 1
        && token::takes(exec, &operands, &output.raw())
        && ids.iter().enumerate().all(is_new_expert)
    {
        // SAFETY: that was just checked.
        return unsafe { multiply_routed_token(exec, &operands, ids, &output.raw()) };
    }
    let mut ends = try_filled(0, experts)?;
    for &id in ids.iter().filter(|&&id| id != -1) {
        let count = usize::try_from(id).ok().and_then(|id| ends.get_mut(id));
        *count.ok_or_else(|| error!(OutOfRange: "expert id {id} is outside the {experts} experts"))? += 1;
    }
    let runs = ends.iter().filter(|&&count| count > 0).count();
    let routed = ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
    // The places in `ids`, sorted by expert.
    let mut order = try_filled(0, routed)?;
    for (place, &id) in ids.iter().enumerate().filter(|(_, id)| **id >= 0) {
        order[ends[id as usize]] = place;
        ends[id as usize] += 1;
    }
    let used = output.shape()[1];
    let list = |bands: &mut Bands| {
        order.chunk_by(|&a, &b| ids[a] == ids[b]).try_for_each(|places| {
            let rows = places.iter().map(|place| [place % used, place / used, 0]);
            let columns = rows.map(|row| Column { input: operands.inputs.repeated_row(row), output: row });
            bands.add_run([ids[places[0]] as usize, 0], places.len(), columns)
        })
    };
    operands.compute(exec, output.by_ref(), &Pairing { columns: routed, runs, list: &list })?;
    if routed < ids.len() {
        Path::NoExpert.note();
        let mut values = try_filled(0.0, output.shape()[0])?;
        for (row, _) in output.raw().rows(0..ids.len()).zip(ids).filter(|(_, id)| **id < 0) {
            let block = Block { rows: 1, row_at: &|_| row, part: 0..values.len() };
            values.fill(0.0);
            operands.epilogue.apply(&block, Some(output.as_view()), &mut values)?;
            output.write(row, 0, &values)?;
        }
    }
    Ok(())
}

/// # Safety
/// The product is one that [`token::takes`], and `output` is ours to write.
unsafe fn multiply_routed_token(exec: &Exec, operands: &Operands, ids: &[i32], output: &RawView) -> Result<()> {
    Path::RoutedToken.note();
    let mut order: [usize; token::MOST_PAIRS] = std::array::from_fn(|place| place);
    let order = &mut order[..ids.len()];
    order.sort_unstable_by_key(|&place| ids[place]);
    let meeting = |&place: &usize| {
        let row = [place, 0, 0];
        Meeting { operands, matrix: ids[place] as usize, input: operands.inputs.repeated_row(row), output, row }
    };
    // SAFETY: the caller's promise, and each place is another row.
    unsafe { token::multiply(exec, order.iter().map(meeting)) }
}

impl Product<'_> {
    /// How many inputs share a scale when they are rounded to 8 bits, if they are.
    fn input_block(&self) -> Option<usize> {
        let dtype = self.weights.stored.dtype();
        let has_kernels = IntegerEngine::new(dtype, Level::Portable).is_some();
        (has_kernels && !self.options.exact_inputs).then(|| quantize::block_for(dtype))
    }

    /// Applies the epilogue to the sums of a block, which are a vector for each column of each strip, and writes them.
    ///
    /// # Safety
    /// No other task has these rows of these columns.
    unsafe fn write(&self, columns: &[Column], rows: Range<usize>, sums: &mut [[f32; STRIP]]) -> Result<()> {
        let output = self.output;
        if !self.epilogue.is_empty() {
            let block = Block { rows: columns.len(), row_at: &|index| columns[index].output, part: rows.clone() };
            // SAFETY: only the block is read, which is this task's, and is written below.
            self.epilogue.apply(&block, Some(unsafe { output.readable() }), sums.as_flattened_mut())?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.write_finished(columns, rows, sums) }
    }

    /// The epilogue's addends for these columns from row 0 on, if the tiles can apply them and know where each column lies.
    fn addends(&self, columns: &[Column]) -> Option<Addends> {
        let [i1, i2, i3] = columns.first()?.output;
        let place = |view: RawView| {
            let is_plain = view.has_plain_rows() && view.shape() == self.output.shape();
            is_plain.then(|| (view.address([i1, i2, i3], 0, 0), view.layout.strides[1]))
        };
        // The columns of a run ascend, so the last one tells whether any is left out.
        let are_in_turn = columns.last()?.output == [i1 + columns.len() - 1, i2, i3];
        debug_assert!(!are_in_turn || (i1..).zip(columns).all(|(i1, column)| column.output == [i1, i2, i3]));
        (are_in_turn && self.gate.is_none() && self.epilogue.scale.is_none()).then_some(())?;
        let mut ending =
            Addends { output: place(self.output)?, addends: [None; 2], writes: self.epilogue.activation.is_none() };
        for (addend, term) in ending.addends.iter_mut().zip(self.epilogue.addends.into_iter().flatten()) {
            let (start, stride) = place(if let Term::View(view) = term { view.raw() } else { self.output })?;
            *addend = Some((start.cast_const(), stride));
        }
        Some(ending)
    }

    /// [`Self::write`] for a block whose tiles have ended with [`Self::addends`].
    ///
    /// # Safety
    /// As for that.
    unsafe fn write_after_addends(
        &self,
        columns: &[Column],
        rows: Range<usize>,
        sums: &mut [[f32; STRIP]],
    ) -> Result<()> {
        let Some(activation) = self.epilogue.activation else {
            // The tiles have written the block. Debug builds still check that no other task does.
            for column in columns.iter().filter(|_| cfg!(debug_assertions)) {
                self.output.claim(column.output, rows.start, rows.len());
            }
            return Ok(());
        };
        activation.apply(sums.as_flattened_mut());
        // SAFETY: the caller's promise.
        unsafe { self.write_finished(columns, rows, sums) }
    }

    /// # Safety
    /// As for [`Self::write`].
    unsafe fn write_finished(&self, columns: &[Column], rows: Range<usize>, sums: &[[f32; STRIP]]) -> Result<()> {
        let output = self.output;
        let whole = if output.has_plain_rows() { rows.len() / STRIP } else { 0 };
        vectorized! {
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
}
