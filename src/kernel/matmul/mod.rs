//! Matrix products.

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
mod quantize;
mod reference;
mod strips;
#[cfg(test)]
mod tests;
mod transposed;
mod weights;

use std::ops::Range;

pub use bands::{BAND_BYTES, MAX_DEPTH};
pub use early::{EarlyResult, multiply_early};
pub use hadamard::hadamard;
pub use strips::Strips;
pub use transposed::multiply_transposed;
pub use weights::{STRIP, Weights};

use self::bands::{Bands, Operands, Pairing};
pub(super) use self::driver::{CACHE_WAY_BYTES, Packed};
pub(super) use self::ending::{Ending, Rows};
pub(super) use self::engine::{Prefetch, Twin};
pub(super) use self::float::{DOT_COLUMNS, Stored, StripReader, dot_rows};
pub use self::integer::IntegerEngine;
pub(super) use self::outer::{Outer, OuterKernel, RunOuter};

use super::{Activation, Exec, RawView, Row, Source, View, ViewMut};
use crate::error::Result;
use crate::simd::Level;
use crate::sys::memory::try_filled;

/// The depth of a product is handled in slices of this many elements: whole blocks of any type.
const SLICE: usize = 256;

/// Fills the last slice from the gate's product and the other one.
pub type Combine<'a> = &'a (dyn Fn(&[f32], &[f32], &mut [f32]) + Sync);

/// The epilogue: what becomes of the sums before they are written. The reference code only adds.
#[derive(Clone, Copy)]
pub enum Finish<'a, V = Source<'a>> {
    Plain,
    /// Rows as long as the output's, repeated to its shape.
    Add(V),
    /// A function of the sums, after any addition.
    Activate(Option<V>, Activation<'a>),
    /// A second product, with weights that are stored like the first.
    Gate(Weights<V>, Combine<'a>),
}

impl<V: Copy> Finish<'_, V> {
    fn addend(&self) -> Option<V> {
        match *self {
            Self::Add(addend) | Self::Activate(Some(addend), _) => Some(addend),
            _ => None,
        }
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
    weights: Weights<View<'a>>,
    /// All are read before the first element of the output is written.
    inputs: View<'a>,
    /// Ours to write.
    output: RawView,
    columns: Vec<Column>,
    runs: Vec<Run>,
    options: Options,
    /// An addend may be the output itself. Each of its elements is read by the task that then writes it.
    finish: Finish<'a, View<'a>>,
}

/// `output[m, n] = Σ weights[k, m] · inputs[k, n]` for each index of dimensions 2 and 3, along which each matrix of
/// weights serves a run of consecutive inputs. Any types and strides will do.
pub fn multiply<'a>(
    exec: &Exec,
    weights: impl Into<Source<'a>>,
    inputs: impl Into<Source<'a>>,
    output: ViewMut,
) -> Result<()> {
    multiply_weights(exec, Weights::plain(weights), inputs.into(), output, Options::default(), Finish::Plain)
}

/// [`multiply`] for weights that may be interleaved.
pub fn multiply_weights(
    exec: &Exec,
    weights: Weights<Source>,
    inputs: Source,
    output: ViewMut,
    options: Options,
    finish: Finish,
) -> Result<()> {
    if output.layout.is_empty() {
        return Ok(());
    }
    let ([_, _, w2, w3], [_, n1, n2, n3]) = (weights.shape(), output.shape());
    let (served2, served3) = (n2 / w2, n3 / w3);
    let served = output.raw().narrowed(2, 0..served2).narrowed(3, 0..served3);
    let list = |bands: &mut Bands| {
        let count = served.layout.rows();
        (0..w3).flat_map(|m3| (0..w2).map(move |m2| [m2, m3])).try_for_each(|matrix @ [m2, m3]| {
            let rows = served.rows(0..count).map(|[i1, i2, i3]| [i1, m2 * served2 + i2, m3 * served3 + i3]);
            bands.add_run(matrix, count, rows.map(|row| Column { input: row, output: row }))
        })
    };
    Operands { weights, inputs, output, options, finish }
        .compute(exec, &Pairing { columns: n1 * n2 * n3, runs: w2 * w3, list: &list })
}

/// Multiplies each input by the matrix that `ids` names for its row of the output; -1 gives zeros.
pub fn multiply_routed(
    exec: &Exec,
    weights: Weights<Source>,
    inputs: Source,
    ids: &[i32],
    mut output: ViewMut,
    options: Options,
    finish: Finish,
) -> Result<()> {
    let experts = weights.shape()[2];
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
            let columns = rows.map(|row| Column { input: inputs.repeated_row(row), output: row });
            bands.add_run([ids[places[0]] as usize, 0], places.len(), columns)
        })
    };
    Operands { weights, inputs, output: output.by_ref(), options, finish }
        .compute(exec, &Pairing { columns: routed, runs, list: &list })?;
    if routed < ids.len() {
        let zeros = try_filled(0.0, output.shape()[0])?;
        output
            .raw()
            .rows(0..ids.len())
            .zip(ids)
            .filter(|(_, id)| **id < 0)
            .try_for_each(|(row, _)| output.write(row, 0, &zeros))?;
    }
    Ok(())
}

impl Product<'_> {
    /// How many inputs share a scale when they are rounded to 8 bits, if they are.
    fn input_block(&self) -> Option<usize> {
        let dtype = self.weights.stored.dtype();
        let has_kernels = IntegerEngine::new(dtype, Level::Portable).is_some();
        (has_kernels && !self.options.exact_inputs).then(|| quantize::block_for(dtype))
    }
}
