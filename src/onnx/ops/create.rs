//! New tensors.

use super::Entry;
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, several, single};
use crate::onnx::setup::{Setup, required};
use crate::onnx::small::{self, Numbers};
use crate::onnx::stored::shape_of;
use crate::onnx::value::{Value, position};
use crate::sys::memory::try_collect;

pub const OPERATORS: &[Entry] = &[
    ("Constant", 0..=0, constant),
    ("ConstantOfShape", 1..=1, constant_of_shape),
    ("EyeLike", 1..=1, eye_like),
    ("OneHot", 3..=3, one_hot),
    ("Range", 3..=3, range),
    ("RandomNormal", 0..=0, |node| random(node, true)),
    ("RandomNormalLike", 1..=1, |node| random(node, true)),
    ("RandomUniform", 0..=0, |node| random(node, false)),
    ("RandomUniformLike", 1..=1, |node| random(node, false)),
    ("Dropout", 1..=3, dropout),
];

/// A vector that stays plain numbers if it is short.
pub fn vector(dtype: DType, numbers: Numbers) -> Result<Value> {
    let (tensor, len) = match &numbers {
        Numbers::Ints(ints) => {
            ((ints.len() > small::MOST || dtype != DType::I64).then(|| Tensor::new(ints, &[ints.len()])), ints.len())
        }
        Numbers::Floats(floats) => {
            ((floats.len() > small::MOST).then(|| Tensor::new(floats, &[floats.len()])), floats.len())
        }
    };
    tensor.map_or_else(|| Ok(Value::from_numbers(dtype, &[len], numbers)), |tensor| Value::typed(tensor?, dtype))
}

fn constant(node: &mut Setup) -> Result<Operator> {
    let given = [
        node.tensor("value")?,
        node.maybe_int("value_int")?.map(|number| Value::scalar(DType::I64, number)),
        node.maybe_float("value_float")?
            .map(|number| Value::from_numbers(DType::F32, &[], Numbers::Floats(vec![number]))),
        node.ints("value_ints")?.map(|numbers| vector(DType::I64, Numbers::Ints(numbers))).transpose()?,
        node.floats("value_floats")?.map(|numbers| vector(DType::F32, Numbers::Floats(numbers))).transpose()?,
    ];
    let given: Vec<_> = given.into_iter().flatten().collect();
    ensure!(given.len() <= 1, BadFile: "it has several values");
    single(move |_| required("value", given.first().cloned()))
}

fn constant_of_shape(node: &mut Setup) -> Result<Operator> {
    let zero = Value::from_numbers(DType::F32, &[], Numbers::Floats(vec![0.0]));
    let value = node.tensor("value")?.unwrap_or(zero).reshaped(&[])?;
    single(move |call| {
        let shape = shape_of(&call.ints(0)?)?;
        small::picked(&value, &shape, |_| 0)
            .map_or_else(|| Value::typed(value.tensor()?.broadcast_to(&shape)?, value.dtype()), Ok)
    })
}

fn eye_like(node: &mut Setup) -> Result<Operator> {
    let (dtype, diagonal) = (node.dtype("dtype")?, node.int("k", 0)?);
    single(move |call| {
        let x = call.value(0)?;
        let &[rows, columns] = x.shape() else { bail!("{x:?} must be a matrix") };
        let diagonals = (Tensor::arange(0..columns)? - Tensor::arange(0..rows)?.expand_dims(1))?;
        Value::typed(diagonals.equal(diagonal)?, dtype.unwrap_or(x.dtype()))
    })
}

fn one_hot(node: &mut Setup) -> Result<Operator> {
    let (axis, wraps) = (node.int("axis", -1)?, node.opset >= 11);
    single(move |call| {
        let (ids, depth, values) = (call.tensor(0)?.astype(DType::I64)?, call.count(1)?, call.tensor(2)?);
        let axis = position(axis, ids.axes() + 1).ok_or_else(|| error!(OutOfRange: "the result has no axis {axis}"))?;
        let ids = if wraps { ids.less(0)?.select(&ids + depth, &ids)? } else { ids };
        let classes = Tensor::arange(0..depth)?.reshape([vec![depth], vec![1; ids.axes() - axis]].concat())?;
        let is_hot = ids.expand_dims(axis as isize)?.equal(classes)?;
        Value::typed(is_hot.select(values.slice(1), values.slice(0))?, call.value(2)?.dtype())
    })
}

fn range(node: &mut Setup) -> Result<Operator> {
    node.only("stash_type", &[1])?;
    single(|call| {
        let dtype = call.value(0)?.dtype();
        let counted = |count: usize| call.pass.afford(count).map(|()| 0..count);
        if dtype.is_real() {
            let (start, limit, step) = (call.float(0)?, call.float(1)?, call.float(2)?);
            ensure!(step != 0.0, "its step cannot be zero");
            if dtype == DType::F64 {
                // Doubles are held as F32. The shortest decimal of that is what the author wrote, such as 0.02.
                let [start, limit, step] = [start, limit, step].map(|x| x.to_string().parse().unwrap_or(f64::NAN));
                let steps = counted(((limit - start) / step).ceil() as usize)?;
                return vector(dtype, Numbers::Floats(try_collect(steps.map(|at| (start + at as f64 * step) as f32))?));
            }
            let steps = counted((f64::from(limit - start) / f64::from(step)).ceil() as usize)?;
            return vector(dtype, Numbers::Floats(try_collect(steps.map(|at| start + at as f32 * step))?));
        }
        let [start, limit, step] = [call.int(0)?, call.int(1)?, call.int(2)?].map(i128::from);
        ensure!(step != 0, "its step cannot be zero");
        let count = ((limit - start + step - step.signum()) / step).max(0).try_into().unwrap_or(usize::MAX);
        vector(dtype, Numbers::Ints(try_collect(counted(count)?.map(|at| (start + at as i128 * step) as i64))?))
    })
}

fn random(node: &mut Setup, is_normal: bool) -> Result<Operator> {
    let (dtype, seed) = (node.dtype("dtype")?, node.maybe_float("seed")?);
    let shape = if node.has_input(0) { None } else { Some(shape_of(&required("shape", node.ints("shape")?)?)?) };
    let (offset, scale) = match is_normal {
        true => (node.float("mean", 0.0)?, node.float("scale", 1.0)?),
        false => node.float("low", 0.0).and_then(|low| Ok((low, node.float("high", 1.0)? - low)))?,
    };
    single(move |call| {
        let seed = seed.map_or_else(|| call.pass.fresh_seed(), |seed| call.pass.seed_from(seed))?;
        let shape = shape.as_deref().map_or_else(|| call.value(0).map(Value::shape), Ok)?;
        call.pass.afford(shape.iter().product())?;
        let drawn = if is_normal { Tensor::normal(shape, seed) } else { Tensor::uniform(shape, seed) };
        Value::typed(((drawn? * scale)? + offset)?, dtype.or(call.maybe(0).map(Value::dtype)).unwrap_or(DType::F32))
    })
}

/// Outside training it changes nothing, whatever its ratio and seed.
fn dropout(node: &mut Setup) -> Result<Operator> {
    let (_, _, is_old) = (node.maybe_float("ratio")?, node.maybe_int("seed")?, node.opset < 10);
    let trains = |mode: Value| mode.known_number().is_some_and(|mode| mode != 0.0);
    if node.constant(2).is_some_and(trains) && node.constant(1).and_then(|ratio| ratio.known_number()) != Some(0.0) {
        node.lacks("training_mode");
    }
    several(2, move |call: &Call| {
        let (x, trains) = (call.value(0)?, call.maybe_int(2)?.is_some_and(|mode| mode != 0));
        ensure!(!trains || call.maybe(1).is_some() && call.float(1)? == 0.0, Unsupported: "ggml lacks its training_mode");
        let mask = Value::typed(Tensor::full(x.shape(), true)?, if is_old { x.dtype() } else { DType::BOOL })?;
        Ok(vec![x.clone(), mask])
    })
}
