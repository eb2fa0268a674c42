//! Reductions, and the other functions of a whole axis.

use super::shapes::{as_matrix, marked};
use super::{Entry, axis, indexing};
use crate::error::Result;
use crate::lazy::{DType, Keep, Tensor};
use crate::onnx::call::{Operator, plain, several, single};
use crate::onnx::rewrite;
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("ReduceL1", 1..=2, |node| reduce(node, |x, axes| x.abs()?.sum(axes))),
    ("ReduceL2", 1..=2, |node| reduce(node, |x, axes| x.astype(DType::F32)?.square()?.sum(axes)?.sqrt())),
    ("ReduceLogSum", 1..=2, |node| reduce(node, |x, axes| x.sum(axes)?.log())),
    ("ReduceLogSumExp", 1..=2, |node| reduce(node, |x, axes| x.logsumexp(axes))),
    ("ReduceMax", 1..=2, |node| reduce(node, |x, axes| extreme(x, axes, true))),
    ("ReduceMean", 1..=2, |node| reduce(node, mean)),
    ("ReduceMin", 1..=2, |node| reduce(node, |x, axes| extreme(x, axes, false))),
    ("ReduceProd", 1..=2, |node| reduce(node, |x, axes| x.prod(axes))),
    ("ReduceSum", 1..=2, |node| reduce(node, |x, axes| x.sum(axes))),
    ("ReduceSumSquare", 1..=2, |node| reduce(node, |x, axes| x.square()?.sum(axes))),
    ("ArgMax", 1..=1, |node| arg(node, |x, axis| x.argmax(axis))),
    ("ArgMin", 1..=1, |node| arg(node, |x, axis| x.argmin(axis))),
    ("Softmax", 1..=1, |node| along(node, Tensor::softmax)),
    ("LogSoftmax", 1..=1, |node| along(node, Tensor::log_softmax)),
    ("Hardmax", 1..=1, |node| along(node, hardmax)),
    ("CumSum", 2..=2, cumsum),
    ("TopK", 1..=2, top_k),
];

type Reduced<'a> = Keep<&'a [isize]>;

fn mean(x: &Tensor, axes: Reduced) -> Result<Tensor> {
    let count: usize = axes.0.iter().map(|&axis| x.shape()[axis as usize]).product();
    if x.dtype().is_real() { x.mean(axes) } else { x.sum(axes)?.trunc_div(count) }
}

/// Of no elements it is the other end of their type.
fn extreme(x: &Tensor, axes: Reduced, is_largest: bool) -> Result<Tensor> {
    if x.elements() > 0 {
        return if is_largest { x.max(axes) } else { x.min(axes) };
    }
    let (empty, range) = (x.sum(axes)?, x.dtype().range());
    match x.dtype().is_real() {
        true => Tensor::full(empty.shape(), if is_largest { f32::NEG_INFINITY } else { f32::INFINITY }),
        false => Tensor::full(empty.shape(), *if is_largest { range.start() } else { range.end() }),
    }
}

fn reduce(node: &mut Setup, function: fn(&Tensor, Reduced) -> Result<Tensor>) -> Result<Operator> {
    let (fixed, keeps, may_be_none) =
        (node.ints("axes")?, node.flag("keepdims", true)?, node.flag("noop_with_empty_axes", false)?);
    let is_mean = node.kind == "ReduceMean";
    single(move |call| {
        let x = call.value(0)?;
        let is_reduced = match call.ints_or(1, &fixed)? {
            Some(axes) if !axes.is_empty() => marked(&axes, x.axes())?,
            _ => vec![!may_be_none; x.axes()],
        };
        let (axes, others): (Vec<_>, Vec<_>) = (0..x.axes() as isize).partition(|&axis| is_reduced[axis as usize]);
        let result = Value::typed(function(x.tensor()?, Keep(&axes))?, x.dtype())?;
        if !keeps {
            return result.reshaped(&others.iter().map(|&axis| x.shape()[axis as usize]).collect::<Vec<_>>());
        }
        let is_of_rows = is_mean && x.dtype().is_real() && !axes.is_empty() && is_reduced.is_sorted();
        rewrite::apply(call.pass, result, |_| is_of_rows.then(|| rewrite::norms::mean(x, axes.len()))?)
    })
}

fn arg(node: &mut Setup, find: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Operator> {
    let (axis, keeps, last) =
        (axis(node.int("axis", 0)?), node.flag("keepdims", true)?, node.flag("select_last_index", false)?);
    single(move |call| {
        let x = call.tensor(0)?;
        let found = if last { (-find(&x.flip(axis)?, axis)?)? + (x.len(axis)? as i64 - 1) } else { find(x, axis) }?;
        Value::typed(if keeps { found.expand_dims(axis)? } else { found }, DType::I64)
    })
}

fn hardmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    x.argmax(Keep(axis))?.equal(indexing::counting(x.len(axis)?, axis as usize, x.axes()))
}

/// Before opset 13, these work on all axes from `axis` on together.
fn along(node: &mut Setup, function: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Operator> {
    let (flattens, is_softmax) = (node.opset < 13, node.kind == "Softmax");
    let axis = node.int("axis", if flattens { 1 } else { -1 })?;
    single(move |call| {
        let x = call.value(0)?;
        let (own, is_last) = x.axis(axis).map(|own| (own, own + 1 == x.axes()))?;
        if flattens && !is_last {
            return Value::typed(function(&x.tensor()?.reshape(as_matrix(x, axis)?)?, 1)?, x.dtype())?
                .reshaped(x.shape());
        }
        let result = Value::typed(function(x.tensor()?, own as isize)?, x.dtype())?;
        rewrite::apply(call.pass, result, |_| (is_softmax && is_last).then(|| rewrite::attention::softmax(x))?)
    })
}

fn cumsum(node: &mut Setup) -> Result<Operator> {
    let (is_exclusive, is_reversed) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    plain(move |call| {
        let (x, axis) = (call.tensor(0)?, call.value(0)?.axis(call.int(1)?)?);
        let in_order = |x: Tensor| if is_reversed { x.flip(axis as isize) } else { Ok(x) };
        let mut terms = in_order(x.clone())?;
        if is_exclusive && x.elements() > 0 {
            terms = terms.pad(&[vec![[1, -1]], vec![[0, 0]; x.axes() - axis - 1]].concat(), 0)?;
        }
        in_order(terms.cumsum(axis as isize)?)
    })
}

fn top_k(node: &mut Setup) -> Result<Operator> {
    let (axis, is_largest, fixed) = (axis(node.int("axis", -1)?), node.flag("largest", true)?, node.maybe_count("k")?);
    // Without it the order is ours to choose.
    node.flag("sorted", true)?;
    several(2, move |call| {
        let x = call.value(0)?;
        let positions = x.tensor()?.ranked(fixed.map_or_else(|| call.count(1), Ok)?, axis, is_largest)?;
        Ok(vec![
            Value::typed(x.tensor()?.take_along_axis(&positions, axis)?, x.dtype())?,
            Value::typed(positions, DType::I64)?,
        ])
    })
}
