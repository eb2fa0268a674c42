//! A *formula* is several functions of each element, which run one after another on pieces that stay in the cache.

use std::ffi::CStr;
use std::ops::Range;

use super::operand::{Values, typed_mut};
use super::{DType, Operand, Scalar, functions};
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel, Scratch};
use crate::layers::{Binary, Unary};

/// Elements that go through all steps together.
pub const PIECE: usize = 1024;
/// Each step has room for a piece, and L1 should hold most of that.
pub const MAX_STEPS: usize = 20;

/// Its numbers name earlier steps.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The operand with this number.
    Load(usize),
    Constant(Scalar),
    Unary(Unary, usize),
    Slope(Unary, usize),
    Binary(Binary, usize, usize),
    Select(usize, usize, usize),
    Convert(DType, usize),
}

/// The last step gives the result. Each operand is read by the numbers of its elements.
#[derive(Clone, Debug, Default)]
pub struct Formula {
    /// Each step, and whether it gives integers.
    pub steps: Vec<(Step, bool)>,
    pub operands: Vec<Operand>,
}

impl Formula {
    pub fn gives_integers(&self) -> bool {
        self.steps.last().is_some_and(|&(_, is_integer)| is_integer)
    }

    /// The work for one element, against an addition.
    pub fn cost(&self) -> usize {
        let cost = |(step, _): &(Step, bool)| match step {
            Step::Unary(..) | Step::Slope(..) => 6,
            Step::Constant(_) => 0,
            _ => 1,
        };
        self.steps.iter().map(cost).sum::<usize>().div_ceil(2).max(1)
    }

    /// For one task, whose pieces have up to `longest` elements.
    pub fn evaluator<'a>(&'a self, inputs: &'a [&'a [u8]], longest: usize) -> Result<Evaluator<'a>> {
        let (room, integers) =
            (longest.clamp(1, PIECE), self.steps.iter().filter(|(_, is_integer)| *is_integer).count());
        let mut floats = Scratch::new(room * (self.steps.len() - integers))?;
        let mut integers = Scratch::new(room * integers)?;
        let (mut float_rooms, mut integer_rooms) = (floats.chunks_mut(room), integers.chunks_mut(room));
        for &(step, is_integer) in &self.steps {
            match (step, (!is_integer).then(|| float_rooms.next()), is_integer.then(|| integer_rooms.next())) {
                (Step::Constant(Scalar::Float(value)), Some(Some(room)), _) => room.fill(value),
                (Step::Constant(Scalar::Integer(value)), _, Some(Some(room))) => room.fill(value),
                _ => {}
            }
        }
        Ok(Evaluator { formula: self, inputs, room, floats, integers })
    }
}

pub struct Evaluator<'a> {
    formula: &'a Formula,
    inputs: &'a [&'a [u8]],
    room: usize,
    floats: Scratch<f32>,
    integers: Scratch<i64>,
}

impl Evaluator<'_> {
    /// The results with these numbers. Floats may be written to `target`, if there is one.
    pub fn piece<'r>(&'r mut self, numbers: Range<usize>, mut target: Option<&'r mut [f32]>) -> Values<'r> {
        let (Formula { steps, operands }, len) = (self.formula, numbers.len());
        let (mut floats, mut integers) = (self.floats.chunks_mut(self.room), self.integers.chunks_mut(self.room));
        let mut values = [Values::Floats(&[]); MAX_STEPS];
        for (index, &(step, is_integer)) in steps.iter().enumerate() {
            values[index] = if is_integer {
                let room = &mut integers.next().expect("each step has its room")[..len];
                Values::Integers(match step {
                    Step::Load(operand) => operands[operand].integers(self.inputs[operand], numbers.start, room),
                    _ => integer_step(step, &values, room),
                })
            } else {
                let room = &mut floats.next().expect("each step has its room")[..len];
                Values::Floats(match step {
                    Step::Load(operand) => operands[operand].floats(self.inputs[operand], numbers.start, room),
                    Step::Constant(_) => room,
                    _ => float_step(step, &values, target.take_if(|_| index + 1 == steps.len()).unwrap_or(room)),
                })
            };
        }
        values[steps.len() - 1]
    }
}

fn float_step<'a>(step: Step, values: &[Values], y: &'a mut [f32]) -> &'a [f32] {
    let floats = |index: usize| values[index].floats();
    match step {
        Step::Unary(function, x) => functions::unary_floats(function, floats(x), y),
        Step::Slope(function, x) => functions::slope(function, floats(x), y),
        Step::Binary(function, a, b) => match (values[a], values[b]) {
            (Values::Floats(a), Values::Floats(b)) => functions::binary_floats(function, a, b, y),
            (Values::Integers(a), Values::Integers(b)) => functions::compare(function, a, b, y, |a, b| Some(a.cmp(&b))),
            (Values::Integers(a), Values::Floats(b)) => {
                functions::compare(function, a, b, y, |a, b| (a as f64).partial_cmp(&b.into()));
            }
            (Values::Floats(a), Values::Integers(b)) => {
                functions::compare(function, a, b, y, |a, b| f64::from(a).partial_cmp(&(b as f64)));
            }
        },
        Step::Select(condition, a, b) => functions::select_floats(floats(condition), floats(a), floats(b), y),
        Step::Convert(dtype, x) => match values[x] {
            Values::Floats(x) => functions::floats_to_floats(dtype, x, y),
            Values::Integers(x) => functions::integers_to_floats(x, y),
        },
        Step::Load(_) | Step::Constant(_) => {}
    }
    y
}

fn integer_step<'a>(step: Step, values: &[Values], y: &'a mut [i64]) -> &'a [i64] {
    let integers = |index: usize| values[index].integers();
    match step {
        Step::Unary(function, x) => functions::unary_integers(function, integers(x), y),
        Step::Binary(function, a, b) => functions::binary_integers(function, integers(a), integers(b), y),
        Step::Select(condition, a, b) => {
            functions::select_integers(values[condition].floats(), integers(a), integers(b), y);
        }
        Step::Convert(dtype, x) => match values[x] {
            Values::Floats(x) => functions::floats_to_integers(dtype, x, y),
            Values::Integers(x) => functions::wrap(dtype, x, y),
        },
        Step::Load(_) | Step::Constant(_) | Step::Slope(..) => {}
    }
    y
}

impl<'a> Values<'a> {
    pub fn floats(self) -> &'a [f32] {
        let Self::Floats(values) = self else { unreachable!("a step that wants floats is given floats") };
        values
    }

    pub fn integers(self) -> &'a [i64] {
        let Self::Integers(values) = self else { unreachable!("a step that wants integers is given integers") };
        values
    }
}

/// Stores a formula's results.
pub struct Pointwise {
    pub formula: Formula,
    pub dtype: DType,
}

impl OwnKernel for Pointwise {
    fn name(&self) -> &'static CStr {
        c"FORMULA"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let size = self.dtype.size();
        exec.workers.for_chunks(output, PIECE * size, PIECE * self.formula.cost(), |first, output| {
            let mut evaluator = self.formula.evaluator(inputs, output.len() / size)?;
            let computes_floats = self.dtype == DType::F32
                && !matches!(self.formula.steps.last(), Some((Step::Load(_) | Step::Constant(_), _)));
            for (piece, target) in (first..).zip(output.chunks_mut(PIECE * size)) {
                let numbers = piece * PIECE..piece * PIECE + target.len() / size;
                match computes_floats {
                    true => _ = evaluator.piece(numbers, Some(typed_mut(target))),
                    false => evaluator.piece(numbers, None).store(self.dtype, target),
                }
            }
            Ok(())
        })
    }
}
