//! Reduces the results of a formula, which are never stored.

use std::ffi::CStr;
use std::ops::Range;

use super::DType;
use super::formula::{Evaluator, Formula, PIECE};
use super::operand::Values;
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel};
use crate::layers::Reduction;
use crate::simd::reduce;
use crate::sys::memory::try_filled;

/// With fewer results than this, the reduced axis is cut into parts for the threads.
const FEW_RESULTS: usize = 4096;
/// The elements in such a part.
const PART: usize = 32 << 10;

/// The formula's elements are `[outer, len, inner]`, and the middle axis is reduced.
pub struct Reduce {
    pub formula: Formula,
    pub reduction: Reduction,
    pub shape: [usize; 3],
    pub dtype: DType,
}

/// One way to reduce. A state holds what is known of the elements so far.
trait Fold: Sync {
    type Item: Copy;
    type State: Copy + Send + Sync;

    fn items(values: Values<'_>) -> &[Self::Item];
    fn start(&self) -> Self::State;
    fn of(&self, item: Self::Item, position: usize) -> Self::State;
    fn join(&self, earlier: Self::State, later: Self::State) -> Self::State;

    fn row(&self, items: &[Self::Item], first: usize) -> Self::State {
        (first..).zip(items).fold(self.start(), |state, (position, &item)| self.join(state, self.of(item, position)))
    }

    /// Adds the next element to each state.
    fn columns(&self, states: &mut [Self::State], items: &[Self::Item], position: usize) {
        states.iter_mut().zip(items).for_each(|(state, &item)| *state = self.join(*state, self.of(item, position)));
    }
}

struct FloatSum;

impl Fold for FloatSum {
    type Item = f32;
    type State = f64;

    fn items(values: Values<'_>) -> &[f32] {
        values.floats()
    }

    fn start(&self) -> f64 {
        0.0
    }

    fn of(&self, item: f32, _: usize) -> f64 {
        item.into()
    }

    fn join(&self, earlier: f64, later: f64) -> f64 {
        earlier + later
    }

    fn row(&self, items: &[f32], _: usize) -> f64 {
        vectorized!(reduce::sum(items, |x| x))
    }

    fn columns(&self, sums: &mut [f64], items: &[f32], _: usize) {
        vectorized!(sums.iter_mut().zip(items).for_each(|(sum, &item)| *sum += f64::from(item)));
    }
}

/// The largest of the elements times this sign. NaN wins.
struct FloatPeak(f32);

impl Fold for FloatPeak {
    type Item = f32;
    type State = f32;

    fn items(values: Values<'_>) -> &[f32] {
        values.floats()
    }

    fn start(&self) -> f32 {
        f32::NEG_INFINITY
    }

    #[inline(always)]
    fn of(&self, item: f32, _: usize) -> f32 {
        item * self.0
    }

    #[inline(always)]
    fn join(&self, earlier: f32, later: f32) -> f32 {
        if later > earlier || later.is_nan() { later } else { earlier }
    }

    fn row(&self, items: &[f32], _: usize) -> f32 {
        let sign = self.0;
        vectorized! {
            let has_nan = items.iter().fold(false, |found, x| found | x.is_nan());
            if has_nan { f32::NAN } else { reduce::max(items, |x| x * sign) }
        }
    }
}

/// The first of the largest of the elements times this sign, and its position. NaN is passed over.
struct FloatPosition(f32);

impl Fold for FloatPosition {
    type Item = f32;
    type State = (f32, usize);

    fn items(values: Values<'_>) -> &[f32] {
        values.floats()
    }

    fn start(&self) -> Self::State {
        (f32::NAN, 0)
    }

    fn of(&self, item: f32, position: usize) -> Self::State {
        (item * self.0, position)
    }

    fn join(&self, earlier: Self::State, later: Self::State) -> Self::State {
        if later.0 > earlier.0 || earlier.0.is_nan() && !later.0.is_nan() { later } else { earlier }
    }

    fn row(&self, items: &[f32], first: usize) -> Self::State {
        let (sign, start) = (self.0, self.start());
        let peak = vectorized!(reduce::max(items, |x| x * sign));
        items.iter().position(|&x| x * sign == peak).map_or(start, |position| (peak, first + position))
    }
}

struct FloatProduct;

impl Fold for FloatProduct {
    type Item = f32;
    type State = f64;

    fn items(values: Values<'_>) -> &[f32] {
        values.floats()
    }

    fn start(&self) -> f64 {
        1.0
    }

    fn of(&self, item: f32, _: usize) -> f64 {
        item.into()
    }

    fn join(&self, earlier: f64, later: f64) -> f64 {
        earlier * later
    }
}

/// Any reduction of integers: the value so far, and where it was found.
struct Exact(Reduction);

impl Fold for Exact {
    type Item = i64;
    type State = (i64, usize);

    fn items(values: Values<'_>) -> &[i64] {
        values.integers()
    }

    fn start(&self) -> Self::State {
        match self.0 {
            Reduction::Max | Reduction::Argmax => (i64::MIN, 0),
            Reduction::Min | Reduction::Argmin => (i64::MAX, 0),
            reduction => (i64::from(reduction == Reduction::Prod), 0),
        }
    }

    fn of(&self, item: i64, position: usize) -> Self::State {
        (item, position)
    }

    #[inline(always)]
    fn join(&self, earlier: Self::State, later: Self::State) -> Self::State {
        match self.0 {
            Reduction::Max | Reduction::Argmax if later.0 > earlier.0 => later,
            Reduction::Min | Reduction::Argmin if later.0 < earlier.0 => later,
            Reduction::Sum => (earlier.0.wrapping_add(later.0), 0),
            Reduction::Prod => (earlier.0.wrapping_mul(later.0), 0),
            _ => earlier,
        }
    }
}

enum Outcome {
    Float(f32),
    Integer(i64),
}

impl OwnKernel for Reduce {
    fn name(&self) -> &'static CStr {
        c"REDUCE"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        use Reduction::*;
        let sign = if matches!(self.reduction, Min | Argmin) { -1.0 } else { 1.0 };
        let divisor = if self.reduction == Mean { self.shape[1] as f64 } else { 1.0 };
        let job = Job { reduce: self, exec, inputs };
        match (self.reduction, self.formula.gives_integers()) {
            (Argmax | Argmin, true) => job.run(Exact(self.reduction), output, |(_, at)| Outcome::Integer(at as i64)),
            (_, true) => job.run(Exact(self.reduction), output, |(value, _)| Outcome::Integer(value)),
            (Argmax | Argmin, _) => job.run(FloatPosition(sign), output, |(_, at)| Outcome::Integer(at as i64)),
            (Max | Min, _) => job.run(FloatPeak(sign), output, |peak| Outcome::Float(peak * sign)),
            (Prod, _) => job.run(FloatProduct, output, |product| Outcome::Float(product as f32)),
            _ => job.run(FloatSum, output, |sum| Outcome::Float((sum / divisor) as f32)),
        }
    }
}

struct Job<'a, 'e> {
    reduce: &'a Reduce,
    exec: &'a Exec<'e>,
    inputs: &'a [&'a [u8]],
}

impl Job<'_, '_> {
    fn run<F: Fold>(&self, fold: F, output: &mut [u8], finish: impl Fn(F::State) -> Outcome) -> Result<()> {
        let (Reduce { formula, shape: [outer, len, inner], dtype, .. }, inputs) = (self.reduce, self.inputs);
        let (outer, len, inner) = (*outer, *len, *inner);
        // The shape alone decides where sums are cut, so the bits do not depend on the threads.
        let part_len = if outer * inner < FEW_RESULTS { (PART / inner).max(64).min(len) } else { len };
        let parts = len.div_ceil(part_len.max(1)).max(1);
        let (mut states, item) = (try_filled(fold.start(), outer * parts * inner)?, inner.min(PIECE));
        self.exec.workers.for_chunks(&mut states, item, item * part_len * formula.cost(), |first, mut states| {
            let (mut values, mut number) = (formula.evaluator(inputs, outer * len * inner)?, first * item);
            while !states.is_empty() && len > 0 {
                let (block, part, column) = (number / inner / parts, number / inner % parts, number % inner);
                let rows = part * part_len..len.min((part + 1) * part_len);
                let start = (block * len + rows.start) * inner + column;
                let done = match inner {
                    1 => fold_rows(&fold, &mut values, states, start, rows, parts == 1),
                    _ => {
                        let width = (inner - column).min(PIECE).min(states.len());
                        fold_columns(&fold, &mut values, &mut states[..width], start, rows, inner)
                    }
                };
                (states, number) = (&mut states[done..], number + done);
            }
            Ok(())
        })?;
        let (mut floats, mut integers) = (Vec::new(), Vec::new());
        for (piece, target) in output.chunks_mut(PIECE * dtype.size()).enumerate() {
            for number in (piece * PIECE..).take(target.len() / dtype.size()) {
                let first = if parts == 1 { number } else { number / inner * parts * inner + number % inner };
                match finish(
                    (1..parts).fold(states[first], |state, part| fold.join(state, states[first + part * inner])),
                ) {
                    Outcome::Float(value) => floats.push(value),
                    Outcome::Integer(value) => integers.push(value),
                }
            }
            if floats.is_empty() { Values::Integers(&integers) } else { Values::Floats(&floats) }.store(*dtype, target);
            floats.clear();
            integers.clear();
        }
        Ok(())
    }
}

/// Fills the first of `states` from adjacent elements, or several if they are short `whole` rows. Returns how many.
fn fold_rows<F: Fold>(
    fold: &F,
    values: &mut Evaluator,
    states: &mut [F::State],
    start: usize,
    positions: Range<usize>,
    whole: bool,
) -> usize {
    let len = positions.len();
    if whole && len <= PIECE {
        let count = (PIECE / len).min(states.len());
        let rows = F::items(values.piece(start..start + count * len, None)).chunks(len);
        states.iter_mut().zip(rows).for_each(|(state, row)| *state = fold.row(row, 0));
        return count;
    }
    for done in (0..len).step_by(PIECE) {
        let piece = F::items(values.piece(start + done..start + len.min(done + PIECE), None));
        states[0] = fold.join(states[0], fold.row(piece, positions.start + done));
    }
    1
}

/// Fills all `states`, whose elements lie side by side in rows that are `inner` apart.
fn fold_columns<F: Fold>(
    fold: &F,
    values: &mut Evaluator,
    states: &mut [F::State],
    start: usize,
    positions: Range<usize>,
    inner: usize,
) -> usize {
    let width = states.len();
    let together = if width == inner { PIECE / inner } else { 1 };
    for done in (0..positions.len()).step_by(together) {
        let (first, count) = (start + done * inner, together.min(positions.len() - done));
        let rows = F::items(values.piece(first..first + count * width, None)).chunks(width);
        (positions.start + done..).zip(rows).for_each(|(position, row)| fold.columns(states, row, position));
    }
    width
}
