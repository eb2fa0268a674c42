//! Parts of a tensor, and margins around it.

use super::Entry;
use super::shapes::marked;
use crate::error::Result;
use crate::lazy::{Border, Index, Tensor};
use crate::onnx::call::{Call, Operator, plain, several, single};
use crate::onnx::setup::{Setup, required};
use crate::onnx::stored::shape_of;
use crate::onnx::value::Value;
use crate::onnx::{rewrite, small};

pub const OPERATORS: &[Entry] = &[
    ("Slice", 1..=5, slice),
    ("Split", 1..=2, split),
    ("Pad", 1..=4, pad),
    ("CenterCropPad", 2..=2, centre),
    ("Trilu", 1..=2, triangle),
];

/// The positions that are kept of one axis.
#[derive(Clone, Copy, PartialEq)]
struct Span {
    start: i64,
    step: i64,
    len: usize,
}

impl Span {
    fn whole(len: usize) -> Self {
        Self { start: 0, step: 1, len }
    }

    fn within(len: usize, start: i64, end: i64, step: i64) -> Result<Self> {
        ensure!(step != 0, "a step cannot be zero");
        let (len, back) = (len as i64, i64::from(step < 0));
        let counted = |bound: i64, least: i64| if bound < 0 { bound + len } else { bound }.max(least).min(len - back);
        let (start, end) = (counted(start, 0), counted(end, -back));
        let len = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        Ok(Self { start: start.max(0), step: if len > 1 { step } else { 1 }, len })
    }

    fn at(self, index: usize) -> i64 {
        self.start + index as i64 * self.step
    }
}

fn spanned(call: &Call, x: &Value, spans: &[Span]) -> Result<Value> {
    let shape: Vec<_> = spans.iter().map(|span| span.len).collect();
    let source = |at: usize| match *spans {
        [rows, columns] => rows.at(at / columns.len) * x.shape()[1] as i64 + columns.at(at % columns.len),
        [only] => only.at(at),
        _ => 0,
    };
    if let Some(result) = small::picked(x, &shape, |at| source(at) as usize) {
        return Ok(result);
    }
    let index =
        |span: &Span| Index::Range(Some(span.start), Some(span.at(span.len)).filter(|&end| end >= 0), span.step);
    let result = Value::typed(x.tensor()?.slice(spans.iter().map(index).collect::<Vec<_>>())?, x.dtype())?;
    rewrite::apply(call.pass, result, |result| {
        let (last, outer) = spans.split_last()?;
        let cuts_rows = last.step == 1 && outer.iter().zip(x.shape()).all(|(&span, &len)| span == Span::whole(len));
        rewrite::rope::sliced(x, cuts_rows.then_some(last.start as usize)?, result)
    })
}

fn whole(x: &Value) -> Vec<Span> {
    x.shape().iter().map(|&len| Span::whole(len)).collect()
}

/// The axes that a list names, each once, or else the first so many.
pub fn named_axes(x: &Value, listed: Option<Vec<i64>>, count: usize) -> Result<Vec<usize>> {
    let listed = listed.unwrap_or_else(|| (0..count as i64).collect());
    marked(&listed, x.axes())?;
    listed.into_iter().map(|axis| x.axis(axis)).collect()
}

fn slice(node: &mut Setup) -> Result<Operator> {
    let fixed = [node.ints("starts")?, node.ints("ends")?, node.ints("axes")?];
    single(move |call| {
        let x = call.value(0)?;
        let (starts, ends) =
            (required("starts", call.ints_or(1, &fixed[0])?)?, required("ends", call.ints_or(2, &fixed[1])?)?);
        let axes = named_axes(x, call.ints_or(3, &fixed[2])?, starts.len())?;
        let steps = call.ints_or(4, &None)?.unwrap_or_else(|| vec![1; starts.len()]);
        ensure!([starts.len(), ends.len(), steps.len()] == [axes.len(); 3], "its lists must have the same length");
        let mut spans = whole(x);
        for (index, axis) in axes.into_iter().enumerate() {
            spans[axis] = Span::within(x.shape()[axis], starts[index], ends[index], steps[index])?;
        }
        spanned(call, x, &spans)
    })
}

/// Cuts an axis into parts of these lengths.
pub fn parts(call: &Call, x: &Value, axis: usize, lengths: &[usize]) -> Result<Vec<Value>> {
    let total = lengths.iter().fold(0usize, |total, &len| total.saturating_add(len));
    ensure!(total == x.shape()[axis], "the lengths {lengths:?} must add up to axis {axis} of {x:?}");
    let (mut spans, mut start) = (whole(x), 0);
    let part = |&len: &usize| {
        spans[axis] = Span { start, step: 1, len };
        start += len as i64;
        spanned(call, x, &spans)
    };
    lengths.iter().map(part).collect()
}

/// So many lengths that add up to `total`. Each is `each`, as long as that much is left.
pub fn even_lengths(total: usize, each: usize, count: usize) -> Vec<usize> {
    (0..count).map(|index| total.saturating_sub(index * each).min(each)).collect()
}

pub fn listed_lengths(lengths: &[i64]) -> Result<Vec<usize>> {
    lengths.iter().map(|&len| Ok(shape_of(&[len])?[0])).collect()
}

fn split(node: &mut Setup) -> Result<Operator> {
    let (axis, fixed, count) = (node.int("axis", 0)?, node.ints("split")?, node.output_count());
    let may_be_uneven = node.opset >= 18;
    ensure!(count > 0 && node.count("num_outputs", Some(count))? == count, BadFile: "it must have num_outputs outputs");
    several(count, move |call| {
        let x = call.value(0)?;
        let (axis, listed) = (x.axis(axis)?, call.ints_or(1, &fixed)?);
        let total = x.shape()[axis];
        ensure!(listed.is_some() || may_be_uneven || total.is_multiple_of(count), "{x:?} has no {count} equal parts");
        let even = || Ok(even_lengths(total, total.div_ceil(count), count));
        let lengths = listed.map_or_else(even, |listed| listed_lengths(&listed))?;
        ensure!(lengths.len() == count, "it has {count} outputs, and the lengths {lengths:?}");
        parts(call, x, axis, &lengths)
    })
}

fn pad(node: &mut Setup) -> Result<Operator> {
    let borders = [("edge", Border::Edge), ("reflect", Border::Reflect), ("wrap", Border::Wrap)];
    let modes: Vec<_> =
        [("constant", None)].into_iter().chain(borders.map(|(name, mode)| (name, Some(mode)))).collect();
    let (border, fixed, filler) = (node.choice("mode", &modes)?, node.ints("pads")?, node.float("value", 0.0)?);
    plain(move |call| {
        let (x, pads) = (call.value(0)?, required("pads", call.ints_or(1, &fixed)?)?);
        let axes = named_axes(x, call.ints_or(3, &None)?, x.axes())?;
        ensure!(pads.len() == 2 * axes.len(), "{pads:?} must have two numbers for each of the axes {axes:?}");
        let mut margins = vec![[0; 2]; x.axes()];
        for (index, &axis) in axes.iter().enumerate() {
            margins[axis] = [pads[index], pads[axes.len() + index]].map(super::axis);
            margins[axis].iter().try_for_each(|margin| call.pass.afford(margin.unsigned_abs()))?;
        }
        match (border, call.maybe(2).filter(|value| value.elements() > 0)) {
            // What is cropped does not show in the other margin.
            (Some(border), _) => {
                let bounded =
                    |bound: fn(_, _) -> _| margins.iter().map(|pair| pair.map(|len| bound(len, 0))).collect::<Vec<_>>();
                x.tensor()?.pad(&bounded(isize::min), 0)?.pad_by(&bounded(isize::max), border)
            }
            (None, Some(value)) => x.tensor()?.pad(&margins, value.reshaped(&[])?.tensor()?),
            (None, None) => x.tensor()?.pad(&margins, filler),
        }
    })
}

fn centre(node: &mut Setup) -> Result<Operator> {
    let listed = node.ints("axes")?;
    plain(move |call| {
        let (x, lengths) = (call.value(0)?, shape_of(&call.ints(1)?)?);
        let (axes, mut margins) = (named_axes(x, listed.clone(), x.axes())?, vec![[0; 2]; x.axes()]);
        ensure!(lengths.len() == axes.len(), "{lengths:?} must have a number for each of the axes {axes:?}");
        for (axis, len) in axes.into_iter().zip(lengths) {
            let growth = len as isize - x.shape()[axis] as isize;
            margins[axis] = [growth / 2, growth - growth / 2];
        }
        x.tensor()?.pad(&margins, 0)
    })
}

fn triangle(node: &mut Setup) -> Result<Operator> {
    let keep = if node.flag("upper", true)? { Tensor::triu } else { Tensor::tril };
    plain(move |call| keep(call.tensor(0)?, call.maybe_int(1)?.unwrap_or(0)))
}
