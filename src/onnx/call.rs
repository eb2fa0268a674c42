//! An operator, and what it is given each time that it runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::value::Value;
use super::{MOST_ELEMENTS, MOST_ITERATIONS};
use crate::error::Result;
use crate::lazy::Tensor;

/// How often each kind of rewrite took place.
pub type Counts = BTreeMap<&'static str, usize>;

/// The most elements that loading works on, unless the file has more.
pub const MOST_FOLDED: usize = 1 << 20;
const MOST_FOLDED_STEPS: usize = 256;
/// Of a list of axes, lengths or the like.
const MOST_LISTED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The inputs are constants. What fails now is left for the calls.
    Loading,
    /// The inputs stand for those of many calls. What fails now is computed call by call.
    Tracing,
    Calling,
}

/// One pass over a model.
pub struct Pass {
    pub stage: Stage,
    pub rewrites: bool,
    pub counts: RefCell<Counts>,
    iterations: Cell<usize>,
}

impl Pass {
    pub fn new(stage: Stage, rewrites: bool) -> Self {
        Self { stage, rewrites, counts: RefCell::default(), iterations: Cell::new(0) }
    }

    pub fn is_loading(&self) -> bool {
        self.stage == Stage::Loading
    }

    /// Counts the steps of loops and recurrent layers, all together, so that every call ends.
    pub fn iterate(&self, steps: usize) -> Result<()> {
        let most = if self.is_loading() { MOST_FOLDED_STEPS } else { MOST_ITERATIONS };
        self.iterations.set(self.iterations.get().saturating_add(steps));
        ensure!(self.iterations.get() <= most, OutOfRange: "the call takes more than the limit of {most} iterations");
        Ok(())
    }

    pub fn count(&self, rewrite: &'static str) {
        *self.counts.borrow_mut().entry(rewrite).or_default() += 1;
    }

    /// For work that takes time or memory at once, in proportion to this count.
    pub fn afford(&self, elements: usize) -> Result<()> {
        let most = if self.is_loading() { MOST_FOLDED } else { MOST_ELEMENTS };
        ensure!(elements <= most, OutOfRange: "{elements} elements are more than the limit of {most}");
        Ok(())
    }

    /// The same at each call, but another in each iteration of a loop. So it cannot be folded.
    pub fn seed_from(&self, given: f32) -> Result<u64> {
        ensure!(!self.is_loading(), "random numbers are drawn in the calls");
        Ok((self.iterations.get() as u64) << 32 | u64::from(given.to_bits()))
    }

    /// Another at each call, so it can be neither folded nor traced.
    pub fn fresh_seed(&self) -> Result<u64> {
        ensure!(self.stage == Stage::Calling, "random numbers are drawn at each call");
        Ok(RandomState::new().hash_one(0))
    }
}

pub struct Call<'a> {
    pub inputs: &'a [Option<Value>],
    /// What its subgraphs read of the graphs around them.
    pub captured: &'a [Option<Value>],
    pub pass: &'a Pass,
}

impl<'a> Call<'a> {
    pub fn maybe(&self, index: usize) -> Option<&'a Value> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn value(&self, index: usize) -> Result<&'a Value> {
        self.maybe(index).ok_or_else(|| error!("input {index} is missing"))
    }

    /// The inputs from `first` on.
    pub fn values(&self, first: usize) -> Result<Vec<&'a Value>> {
        (first..self.inputs.len()).map(|index| self.value(index)).collect()
    }

    pub fn tensor(&self, index: usize) -> Result<&'a Tensor> {
        self.value(index)?.tensor()
    }

    pub fn tensors(&self, first: usize) -> Result<Vec<&'a Tensor>> {
        (first..self.inputs.len()).map(|index| self.tensor(index)).collect()
    }

    pub fn maybe_tensor(&self, index: usize) -> Result<Option<&'a Tensor>> {
        self.maybe(index).map(Value::tensor).transpose()
    }

    fn listed(&self, index: usize) -> Result<&'a Value> {
        let list = self.value(index)?;
        ensure!(list.elements() <= MOST_LISTED, OutOfRange: "input {index} must be a short list, not {list:?}");
        Ok(list)
    }

    fn only(&self, index: usize) -> Result<&'a Value> {
        let only = self.value(index)?;
        ensure!(only.elements() == 1, "input {index} must be one number, not {only:?}");
        Ok(only)
    }

    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        self.listed(index)?.ints()
    }

    pub fn floats(&self, index: usize) -> Result<Vec<f32>> {
        self.listed(index)?.floats()
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        Ok(self.only(index)?.numbers()?.ints()[0])
    }

    pub fn float(&self, index: usize) -> Result<f32> {
        Ok(self.only(index)?.floats()?[0])
    }

    /// One number that is not negative.
    pub fn count(&self, index: usize) -> Result<usize> {
        let number = self.int(index)?;
        let count =
            usize::try_from(number).map_err(|_| error!("input {index} must not be negative, as {number} is"))?;
        self.pass.afford(count).map(|()| count)
    }

    pub fn maybe_int(&self, index: usize) -> Result<Option<i64>> {
        self.maybe(index).map(|_| self.int(index)).transpose()
    }

    /// A list that is an input in newer opsets, and was `attribute` in older ones.
    pub fn ints_or(&self, index: usize, attribute: &Option<Vec<i64>>) -> Result<Option<Vec<i64>>> {
        ensure!(attribute.is_none() || self.maybe(index).is_none(), "input {index} is also given as an attribute");
        self.maybe(index).map_or_else(|| Ok(attribute.clone()), |_| self.ints(index).map(Some))
    }
}

type Function = dyn Fn(&Call) -> Result<Vec<Value>> + Send + Sync;

/// A node whose attributes have been read.
pub struct Operator {
    pub function: Box<Function>,
    /// The most that it gives.
    pub outputs: usize,
    /// The constant vectors by which it scales and shifts the channels, if that is all it does.
    pub affine: Option<[Tensor; 2]>,
}

/// An operator with up to so many outputs. It may leave out the last ones, if the node does not have them.
pub fn several(
    outputs: usize,
    function: impl Fn(&Call) -> Result<Vec<Value>> + Send + Sync + 'static,
) -> Result<Operator> {
    Ok(Operator { function: Box::new(function), outputs, affine: None })
}

/// An operator with one output.
pub fn single(function: impl Fn(&Call) -> Result<Value> + Send + Sync + 'static) -> Result<Operator> {
    several(1, move |call| Ok(vec![function(call)?]))
}

/// An operator with one output, which has the type of its first input.
pub fn plain(function: impl Fn(&Call) -> Result<Tensor> + Send + Sync + 'static) -> Result<Operator> {
    single(move |call| Value::typed(function(call)?, call.value(0)?.dtype()))
}
