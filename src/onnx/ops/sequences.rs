//! Sequences of tensors and optionals, inside a model.

use super::arithmetic::check_same_type;
use super::control::stacked;
use super::slices::{even_lengths, listed_lengths, parts};
use super::{Entry, MANY, shapes};
use crate::error::Result;
use crate::lazy::DType;
use crate::onnx::call::{Call, Operator, single};
use crate::onnx::proto::Kind;
use crate::onnx::setup::{Setup, required};
use crate::onnx::value::{Value, position};

pub const OPERATORS: &[Entry] = &[
    ("SequenceEmpty", 0..=0, empty),
    ("SequenceConstruct", 1..=MANY, |_| single(construct)),
    ("SequenceLength", 1..=1, |_| single(|call| Ok(Value::scalar(DType::I64, call.value(0)?.items()?.len() as i64)))),
    ("SequenceAt", 2..=2, |_| single(|call| Ok(call.value(0)?.items()?[place(call, 1)?].clone()))),
    ("SequenceInsert", 2..=3, |_| single(insert)),
    ("SequenceErase", 1..=2, |_| single(erase)),
    ("SplitToSequence", 1..=2, split),
    ("ConcatFromSequence", 1..=1, concat),
    ("Optional", 0..=1, optional),
    ("OptionalHasElement", 0..=1, |_| single(|call| Ok(Value::scalar(DType::BOOL, element(call).is_ok().into())))),
    ("OptionalGetElement", 1..=1, |_| single(element)),
];

/// The item that an input names, or else the last.
fn place(call: &Call, index: usize) -> Result<usize> {
    let (sequence, at) = (call.value(0)?, call.maybe_int(index)?.unwrap_or(-1));
    position(at, sequence.items()?.len()).ok_or_else(|| error!(OutOfRange: "{sequence:?} has no position {at}"))
}

fn empty(node: &mut Setup) -> Result<Operator> {
    let dtype = node.dtype("dtype")?.unwrap_or(DType::F32);
    single(move |_| Ok(Value::sequence(dtype, Vec::new())))
}

/// Sequences do not nest.
fn item(value: &Value) -> Result<Value> {
    value.tensor().map(|_| value.bare())
}

fn construct(call: &Call) -> Result<Value> {
    Ok(Value::sequence(call.value(0)?.dtype(), call.values(0)?.into_iter().map(item).collect::<Result<_>>()?))
}

fn insert(call: &Call) -> Result<Value> {
    let (sequence, new) = (call.value(0)?, call.value(1)?);
    let mut items = sequence.items()?.to_vec();
    items.iter().take(1).try_for_each(|first| check_same_type(first, new))?;
    let is_last = call.maybe_int(2)?.is_none_or(|at| at == items.len() as i64);
    items.insert(if is_last { items.len() } else { place(call, 2)? }, item(new)?);
    Ok(Value::sequence(new.dtype(), items))
}

fn erase(call: &Call) -> Result<Value> {
    let mut items = call.value(0)?.items()?.to_vec();
    items.remove(place(call, 1)?);
    Ok(Value::sequence(call.value(0)?.dtype(), items))
}

fn split(node: &mut Setup) -> Result<Operator> {
    let (axis, keeps) = (node.int("axis", 0)?, node.flag("keepdims", true)? || node.has_input(1));
    single(move |call| {
        let x = call.value(0)?;
        let axis = x.axis(axis)?;
        let (total, each) = (x.shape()[axis], call.maybe(1));
        let lengths = if each.is_some_and(|each| each.axes() > 0) {
            listed_lengths(&call.ints(1)?)?
        } else {
            let each = each.map_or(Ok(1), |_| call.count(1))?;
            ensure!(each > 0, "its parts cannot be empty");
            call.pass.iterate(total.div_ceil(each)).map(|()| even_lengths(total, each, total.div_ceil(each)))?
        };
        let squeezed = [&x.shape()[..axis], &x.shape()[axis + 1..]].concat();
        let shaped = |part: Value| if keeps { Ok(part.bare()) } else { part.reshaped(&squeezed) };
        Ok(Value::sequence(x.dtype(), parts(call, x, axis, &lengths)?.into_iter().map(shaped).collect::<Result<_>>()?))
    })
}

fn concat(node: &mut Setup) -> Result<Operator> {
    let (axis, is_new) = (required("axis", node.maybe_int("axis")?)?, node.flag("new_axis", false)?);
    single(move |call| {
        let items = call.value(0)?.items()?;
        if is_new { stacked(items, axis) } else { shapes::joined(&items.iter().collect::<Vec<_>>(), axis) }
    })
}

fn optional(node: &mut Setup) -> Result<Operator> {
    // It is the type of what is not there.
    node.attribute("type", Kind::Type)?;
    single(|call| Ok(call.maybe(0).cloned().unwrap_or_else(Value::nothing)))
}

fn element(call: &Call) -> Result<Value> {
    call.maybe(0).filter(|value| !value.is_nothing()).cloned().ok_or_else(|| error!("the optional is empty"))
}
