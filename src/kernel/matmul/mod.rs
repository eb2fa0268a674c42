//! Matrix products.

mod bf16;
mod driver;
mod engine;
mod float;
mod hadamard;
mod integer;
mod outer;
mod quantize;
mod reference;
#[cfg(test)]
mod tests;
mod weights;

use std::ops::Range;

pub use hadamard::hadamard;
pub use weights::{STRIP, Weights, restore_rows};

use self::bf16::Bf16Engine;
pub(super) use self::driver::Packed;
pub(super) use self::engine::Prefetch;
pub(super) use self::float::Stored;
use self::float::{DOT_COLUMNS, FloatEngine};
pub use self::integer::IntegerEngine;
pub(super) use self::outer::Outer;

use super::{Exec, Row, View};
use crate::error::Result;
use crate::simd::Level;
use crate::sys::memory::{try_filled, try_with_capacity};

/// The depth of a product is handled in slices of this many elements: whole blocks of any type.
const SLICE: usize = 256;

/// Fills the last slice from the gate's product and the other one.
pub type Combine<'a> = &'a (dyn Fn(&[f32], &[f32], &mut [f32]) + Sync);

/// What becomes of the sums before they are written. Only the tuned kernels, on weights that are not empty, have this.
#[derive(Clone, Copy, Default)]
pub enum Finish<'a> {
    #[default]
    Plain,
    /// Rows as long as the output's, repeated to its shape.
    Add(View),
    /// A second product, with weights that are stored like the first.
    Gate(Weights, Combine<'a>),
}

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Keeps the inputs in `f32` even though the weights are quantized.
    pub exact_inputs: bool,
    /// Lets the inputs be rounded to BF16 where the weights are BF16 and that is faster.
    pub bf16_inputs: bool,
    /// The inputs only change where a node announces it, so the next product may reuse their packed form.
    pub share_inputs: bool,
    pub finish: Finish<'a>,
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

/// Any product, batched or routed.
struct Product<'a> {
    weights: Weights,
    inputs: View,
    output: View,
    columns: Vec<Column>,
    runs: Vec<Run>,
    options: Options<'a>,
}

/// `output[m, n] = Σ weights[k, m] · inputs[k, n]` for each index of dimensions 2 and 3, along which each matrix of
/// weights serves a run of consecutive inputs. Any types and strides will do.
pub fn multiply(exec: &Exec, weights: View, inputs: View, output: View) -> Result<()> {
    multiply_weights(exec, Weights::plain(weights), inputs, output, Options::default())
}

/// [`multiply`] for weights that may be interleaved.
pub fn multiply_weights(exec: &Exec, weights: Weights, inputs: View, output: View, options: Options) -> Result<()> {
    if output.layout.is_empty() {
        return Ok(());
    }
    let ([_, _, w2, w3], [_, n1, n2, n3]) = (weights.shape(), output.shape());
    let (served2, served3) = (n2 / w2, n3 / w3);
    let (mut columns, mut runs) = (try_with_capacity(n1 * n2 * n3)?, try_with_capacity(w2 * w3)?);
    for (m3, m2) in (0..w3).flat_map(|m3| (0..w2).map(move |m2| (m3, m2))) {
        let first = columns.len();
        for i3 in m3 * served3..(m3 + 1) * served3 {
            for i2 in m2 * served2..(m2 + 1) * served2 {
                columns.extend((0..n1).map(|i1| Column { input: [i1, i2, i3], output: [i1, i2, i3] }));
            }
        }
        runs.push(Run { matrix: [m2, m3], columns: first..columns.len() });
    }
    Product { weights, inputs, output, columns, runs, options }.compute(exec)
}

/// Multiplies each input by the matrix that `ids` names for its row of the output; -1 gives zeros.
pub fn multiply_routed(
    exec: &Exec,
    weights: Weights,
    inputs: View,
    ids: &[i32],
    output: View,
    options: Options,
) -> Result<()> {
    let experts = weights.shape()[2];
    let mut ends = try_filled(0, experts)?;
    for &id in ids.iter().filter(|&&id| id != -1) {
        let count = usize::try_from(id).ok().and_then(|id| ends.get_mut(id));
        *count.ok_or_else(|| error!(OutOfRange: "expert id {id} is outside the {experts} experts"))? += 1;
    }
    let (mut runs, mut routed) = (try_with_capacity(experts.min(ids.len()))?, 0);
    for (expert, end) in ends.iter_mut().enumerate() {
        let count = std::mem::replace(end, routed);
        runs.extend((count > 0).then_some(Run { matrix: [expert, 0], columns: routed..routed + count }));
        routed += count;
    }
    let mut columns = try_filled(Column::default(), routed)?;
    let rows = || output.rows(0..ids.len()).zip(ids);
    for (row, &id) in rows().filter(|(_, id)| **id >= 0) {
        columns[ends[id as usize]] = Column { input: inputs.repeated_row(row), output: row };
        ends[id as usize] += 1;
    }
    Product { weights, inputs, output, columns, runs, options }.compute(exec)?;
    if routed < ids.len() {
        let zeros = try_filled(0.0, output.shape()[0])?;
        rows().filter(|(_, id)| **id < 0).try_for_each(|(row, _)| output.write(row, 0, &zeros))?;
    }
    Ok(())
}

impl Product<'_> {
    fn compute(mut self, exec: &Exec) -> Result<()> {
        let weights = exec.input(self.weights.stored)?;
        self.weights.stored = weights.view();
        // Every path reads all the inputs before it writes, but their packed form must not outlive them.
        self.options.share_inputs &= !exec.will_overwrite(self.inputs);
        let extra = match &mut self.options.finish {
            Finish::Plain => None,
            Finish::Add(addend) => Some(addend).filter(|addend| !addend.is_same_memory(self.output)),
            Finish::Gate(other, _) => Some(&mut other.stored),
        };
        let _safe_extra = extra.map(|view| exec.input(*view).inspect(|safe| *view = safe.view())).transpose()?;
        if exec.is_reference() || self.weights.shape()[0] == 0 || self.runs.is_empty() {
            return reference::compute(exec, &self);
        }
        // With few columns the memory is the limit, and rounding would gain nothing.
        let rounds = self.options.bf16_inputs && self.columns.len() > DOT_COLUMNS * self.runs.len();
        if let Some(engine) = Bf16Engine::new(self.weights.stored, exec.level()).filter(|_| rounds) {
            return driver::compute(exec, &self, &engine);
        }
        match self.input_block().and_then(|_| IntegerEngine::new(self.weights.stored.dtype(), exec.level())) {
            Some(engine) => driver::compute(exec, &self, &engine),
            None => driver::compute(exec, &self, &FloatEngine::new(self.weights.stored, exec.level())),
        }
    }

    /// How many inputs share a scale when they are rounded to 8 bits, if they are.
    fn input_block(&self) -> Option<usize> {
        let dtype = self.weights.stored.dtype();
        let has_kernels = IntegerEngine::new(dtype, Level::Portable).is_some();
        (has_kernels && !self.options.exact_inputs).then(|| quantize::block_for(dtype))
    }
}
