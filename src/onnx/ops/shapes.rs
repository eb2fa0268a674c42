//! Shapes, and changes of them that keep every element.

use super::arithmetic::check_same_type;
use super::{Entry, MANY, axis};
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, plain, single};
use crate::onnx::setup::{Setup, required};
use crate::onnx::stored::shape_of;
use crate::onnx::value::{Value, position};
use crate::onnx::{rewrite, small};

pub const OPERATORS: &[Entry] = &[
    ("Identity", 1..=1, |_| single(|call| call.value(0).cloned())),
    ("Shape", 1..=1, shape),
    ("Size", 1..=1, |_| single(|call| Ok(Value::scalar(DType::I64, call.value(0)?.elements() as i64)))),
    ("Reshape", 2..=2, reshape),
    ("Flatten", 1..=1, flatten),
    ("Squeeze", 1..=2, squeeze),
    ("Unsqueeze", 1..=2, unsqueeze),
    ("Transpose", 1..=1, transpose),
    ("Expand", 2..=2, |_| single(expand)),
    ("Tile", 2..=2, |_| plain(tile)),
    ("Concat", 1..=MANY, concat),
    ("DepthToSpace", 1..=1, |node| blocks(node, true)),
    ("SpaceToDepth", 1..=1, |node| blocks(node, false)),
];

fn shape(node: &mut Setup) -> Result<Operator> {
    let bounds = [node.int("start", 0)?, node.int("end", i64::MAX)?];
    single(move |call| {
        let shape = call.value(0)?.shape();
        let axes = shape.len() as i64;
        let [start, end] = bounds.map(|bound| if bound < 0 { bound + axes } else { bound }.clamp(0, axes) as usize);
        Ok(Value::list(shape[start..end.max(start)].iter().map(|&len| len as i64).collect()))
    })
}

fn reshaped(call: &Call, shape: &[usize]) -> Result<Value> {
    let x = call.value(0)?;
    rewrite::apply(call.pass, x.reshaped(shape)?, |result| rewrite::attention::carried(x, result))
}

fn reshape(node: &mut Setup) -> Result<Operator> {
    let allows_zero = node.flag("allowzero", false)?;
    single(move |call| {
        let (x, wanted) = (call.value(0)?, call.ints(1)?);
        let misfit = || error!("{x:?} cannot be reshaped to {wanted:?}");
        let open = wanted.iter().position(|&len| len == -1);
        let length = |(axis, &len): (usize, &i64)| match len {
            0 if !allows_zero => x.shape().get(axis).map(|&len| len as i64),
            _ => Some(if open == Some(axis) { 1 } else { len }),
        };
        let mut shape =
            shape_of(&wanted.iter().enumerate().map(length).collect::<Option<Vec<_>>>().ok_or_else(misfit)?)?;
        if let Some(open) = open {
            shape[open] = x.elements().checked_div(shape.iter().product()).ok_or_else(misfit)?;
        }
        if shape.iter().product::<usize>() == x.elements() { reshaped(call, &shape) } else { Err(misfit()) }
    })
}

/// The rows and columns of a matrix whose columns are the axes from `axis` on.
pub fn as_matrix(x: &Value, axis: i64) -> Result<[usize; 2]> {
    let (outer, inner) = x.shape().split_at(if axis == x.axes() as i64 { x.axes() } else { x.axis(axis)? });
    Ok([outer, inner].map(|part| part.iter().product()))
}

fn flatten(node: &mut Setup) -> Result<Operator> {
    let axis = node.int("axis", 1)?;
    single(move |call| reshaped(call, &as_matrix(call.value(0)?, axis)?))
}

/// For each of so many axes, whether it is listed.
pub fn marked(listed: &[i64], axes: usize) -> Result<Vec<bool>> {
    let mut is_marked = vec![false; axes];
    for &axis in listed {
        let found = position(axis, axes).ok_or_else(|| error!(OutOfRange: "there is no axis {axis} among {axes}"))?;
        ensure!(!std::mem::replace(&mut is_marked[found], true), "axis {axis} is named twice");
    }
    Ok(is_marked)
}

fn squeeze(node: &mut Setup) -> Result<Operator> {
    let fixed = node.ints("axes")?;
    single(move |call| {
        let x = call.value(0)?;
        let is_dropped = match call.ints_or(1, &fixed)? {
            Some(axes) if !axes.is_empty() => marked(&axes, x.axes())?,
            _ => x.shape().iter().map(|&len| len == 1).collect(),
        };
        let (dropped, kept): (Vec<_>, Vec<_>) =
            x.shape().iter().zip(is_dropped).partition(|(_, is_dropped)| *is_dropped);
        ensure!(dropped.iter().all(|(len, _)| **len == 1), "only axes of length 1 can be taken from {x:?}");
        reshaped(call, &kept.into_iter().map(|(&len, _)| len).collect::<Vec<_>>())
    })
}

fn unsqueeze(node: &mut Setup) -> Result<Operator> {
    let fixed = node.ints("axes")?;
    single(move |call| {
        let (x, axes) = (call.value(0)?, required("axes", call.ints_or(1, &fixed)?)?);
        let mut old = x.shape().iter().copied();
        let length = |is_new: bool| if is_new { Some(1) } else { old.next() };
        reshaped(call, &marked(&axes, x.axes() + axes.len())?.into_iter().filter_map(length).collect::<Vec<_>>())
    })
}

fn transpose(node: &mut Setup) -> Result<Operator> {
    let fixed = node.ints("perm")?.map(|order| order.into_iter().map(axis).collect::<Vec<_>>());
    single(move |call| {
        let x = call.value(0)?;
        let order = fixed.clone().unwrap_or_else(|| (0..x.axes() as isize).rev().collect());
        if let (&[rows, columns], [1, 0]) = (x.shape(), &order[..])
            && let Some(result) = small::picked(x, &[columns, rows], |at| at % rows * columns + at / rows)
        {
            return Ok(result);
        }
        let result = Value::typed(x.tensor()?.permute(&order)?, x.dtype())?;
        rewrite::apply(call.pass, result, |_| rewrite::attention::permuted(x, &order))
    })
}

fn expand(call: &Call) -> Result<Value> {
    let (x, wanted) = (call.value(0)?, shape_of(&call.ints(1)?)?);
    let mut shape = [vec![1; x.axes().saturating_sub(wanted.len())], wanted].concat();
    for (len, &own) in shape.iter_mut().rev().zip(x.shape().iter().rev()).filter(|(len, _)| **len == 1) {
        *len = own;
    }
    if shape == x.shape() {
        return Ok(x.clone());
    }
    if let Some(result) = (x.elements() == 1).then(|| small::picked(x, &shape, |_| 0)).flatten() {
        return Ok(result);
    }
    let result = Value::typed(x.tensor()?.broadcast_to(&shape)?, x.dtype())?;
    rewrite::apply(call.pass, result, |result| rewrite::attention::expanded(x, result))
}

fn tile(call: &Call) -> Result<Tensor> {
    let (x, repeats) = (call.tensor(0)?, shape_of(&call.ints(1)?)?);
    ensure!(repeats.len() == x.axes(), "{repeats:?} must have a number for each axis of {x:?}");
    (0..).zip(repeats).filter(|&(_, times)| times != 1).try_fold(x.clone(), |x, (axis, times)| x.tile(times, axis))
}

pub fn joined(parts: &[&Value], along: i64) -> Result<Value> {
    let first = parts.first().ok_or_else(|| error!("there are no tensors to join"))?;
    parts.iter().try_for_each(|part| check_same_type(first, part))?;
    if let Some(result) = small::joined(parts).filter(|_| first.axis(along).is_ok()) {
        return Ok(result);
    }
    let tensors = parts.iter().map(|part| part.tensor()).collect::<Result<Vec<_>>>()?;
    Value::typed(Tensor::concatenate(&tensors, axis(along))?, first.dtype())
}

fn concat(node: &mut Setup) -> Result<Operator> {
    let along = required("axis", node.maybe_int("axis")?)?;
    single(move |call| {
        let parts = call.values(0)?;
        rewrite::apply(call.pass, joined(&parts, along)?, |result| rewrite::rope::joined(&parts, result))
    })
}

/// Moves square blocks from the channels to the planes, or back.
fn blocks(node: &mut Setup, to_space: bool) -> Result<Operator> {
    let (side, channel_first) =
        (node.count("blocksize", None)?, node.choice("mode", &[("DCR", false), ("CRD", true)])?);
    plain(move |call| {
        let x = call.tensor(0)?;
        let &[batch, channels, height, width] = x.shape() else { bail!("{x:?} must have four axes") };
        if to_space {
            let depth = channels / (side * side);
            let (split, order) = match channel_first {
                true => ([batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3]),
                false => ([batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2]),
            };
            return x.reshape(split)?.permute(&order)?.reshape([batch, depth, height * side, width * side]);
        }
        let order = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        let split = x.reshape([batch, channels, height / side, side, width / side, side])?;
        split.permute(&order)?.reshape([batch, channels.saturating_mul(side * side), height / side, width / side])
    })
}
