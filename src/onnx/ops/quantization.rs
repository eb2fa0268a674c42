//! Between floats and integers that stand for them, and exact products of such integers.

use super::convolutions::check_groups;
use super::norms::per_channel;
use super::windows::{self, Window, spatial};
use super::{Entry, plus};
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, several, single};
use crate::onnx::rewrite::{self, Form, quantized};
use crate::onnx::setup::Setup;
use crate::onnx::stored::{self, INT4, UINT4};
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("QuantizeLinear", 2..=3, quantize),
    ("DequantizeLinear", 2..=3, dequantize),
    ("DynamicQuantizeLinear", 1..=1, |_| several(3, dynamic_quantize)),
    ("QLinearMatMul", 8..=8, |_| single(linear_product)),
    ("ConvInteger", 2..=4, conv_integer),
    ("QLinearConv", 8..=9, linear_conv),
];

pub const MICROSOFT: &[Entry] = &[("QuantizeLinear", 2..=3, quantize), ("DequantizeLinear", 2..=3, dequantize)];

/// F32 adds up so many products of two differences of bytes exactly.
const EXACT_TERMS: usize = 256;

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy)]
pub struct Grouping {
    pub axis: i64,
    /// 0 if each position along the axis has one.
    pub block: usize,
}

impl Grouping {
    fn new(node: &mut Setup) -> Result<Self> {
        let block = node.int("block_size", 0)?;
        ensure!((0..1 << 31).contains(&block), BadFile: "it cannot have a block_size of {block}");
        Ok(Self { axis: node.int("axis", 1)?, block: block as usize })
    }

    /// Scales or zero points, as they broadcast to `x`.
    fn spread(self, numbers: &Value, x: &Value) -> Result<Tensor> {
        if numbers.elements() == 1 {
            return numbers.reshaped(&[])?.tensor().cloned();
        }
        let (axis, numbers) = (x.axis(self.axis)?, numbers.tensor()?);
        let len = x.shape()[axis];
        if self.block == 0 {
            return numbers.reshape([vec![len], vec![1; x.axes() - axis - 1]].concat());
        }
        let shape = [&x.shape()[..axis], &[len.div_ceil(self.block)], &x.shape()[axis + 1..]].concat();
        ensure!(numbers.shape() == shape, "{numbers:?} must be {shape:?} for blocks of {} in {x:?}", self.block);
        numbers.repeat(self.block.min(len), axis as isize)?.narrow(axis as isize, 0..len)
    }
}

/// Rounds, adds the zero point, and saturates.
fn stepped(steps: Tensor, zero: Option<&Tensor>, dtype: DType, is_narrow: bool) -> Result<Value> {
    ensure!(dtype.is_integer() && dtype.size() <= 2, Unsupported: "ggml does not quantize to {dtype}");
    let [least, most] =
        [dtype.range().start(), dtype.range().end()].map(|end| (end >> if is_narrow { 4 } else { 0 }) as f32);
    Value::typed(plus(steps.round()?, zero)?.clip(least, most)?, dtype)
}

fn quantize(node: &mut Setup) -> Result<Operator> {
    // Only floats of eight bits can do anything but saturate.
    node.flag("saturate", true)?;
    node.only("precision", &[0, 1])?;
    let (grouping, grid) = (Grouping::new(node)?, quantized::Grid::of(node));
    let stated = match node.int("output_dtype", 0)? {
        0 => None,
        UINT4 => Some((DType::U8, true)),
        INT4 => Some((DType::I8, true)),
        number => stored::dtype_of(number).map_err(|error| node.lacks(error)).ok().map(|dtype| (dtype, false)),
    };
    if node.constant(2).is_some_and(|zero| zero.dtype().is_real()) {
        node.lacks("floats of 8 bits");
    }
    single(move |call| {
        let (x, zero) = (call.value(0)?, call.maybe(2));
        let implied = zero.map(|zero| (zero.dtype(), matches!(zero.form(), Some(Form::Narrow))));
        let (dtype, is_narrow) = stated.or(implied).unwrap_or((DType::U8, false));
        let steps = (x.tensor()? / grouping.spread(call.value(1)?, x))?;
        let result = stepped(steps, zero.map(|zero| grouping.spread(zero, x)).transpose()?.as_ref(), dtype, is_narrow)?;
        rewrite::apply(call.pass, result, |result| quantized::quantized(x, grid, result).filter(|_| !is_narrow))
    })
}

/// `x` less its zero point, as F32.
fn centred(x: &Tensor, zero: Option<Tensor>) -> Result<Tensor> {
    let floats = x.astype(DType::F32)?;
    zero.map_or(Ok(floats.clone()), |zero| &floats - zero)
}

fn dequantize(node: &mut Setup) -> Result<Operator> {
    let (grouping, dtype) = (Grouping::new(node)?, node.dtype("output_dtype")?);
    let grid = quantized::Grid::of(node);
    single(move |call| {
        let (x, scale) = (call.value(0)?, call.value(1)?);
        let steps = centred(x.tensor()?, call.maybe(2).map(|zero| grouping.spread(zero, x)).transpose()?)?;
        let result = Value::typed((steps * grouping.spread(scale, x))?, dtype.unwrap_or(scale.dtype()))?;
        quantized::dequantized(call, grid, grouping.axis, grouping.block, result)
    })
}

fn dynamic_quantize(call: &Call) -> Result<Vec<Value>> {
    let x = call.tensor(0)?;
    let (least, most) = match x.elements() {
        0 => (Tensor::zeros(&[])?, Tensor::zeros(&[])?),
        _ => (x.min(..)?.minimum(0.0)?, x.max(..)?.maximum(0.0)?),
    };
    let scale = most.equal(&least)?.select(1.0, (&most - &least)? / 255.0)?;
    let zero = (-(least / &scale)?)?.clip(0.0, 255.0)?.round()?;
    quantized::dynamic(
        call,
        [stepped((x / &scale)?, Some(&zero), DType::U8, false)?, scale.into(), Value::typed(zero, DType::U8)?],
    )
}

/// The I32 product of matrices of whole floats.
fn exact_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (depth, axis) = (a.matmul(b).and_then(|_| a.len(-1))?, if b.axes() == 1 { 0 } else { -2 });
    let part = |start: usize| {
        let terms = start..depth.min(start + EXACT_TERMS);
        a.narrow(-1, terms.clone())?.matmul(&b.narrow(axis, terms)?)?.astype(DType::I32)
    };
    (EXACT_TERMS..depth).step_by(EXACT_TERMS).try_fold(part(0)?, |sum, start| sum + part(start))
}

/// An input of the left matrix. A vector has a number for each row.
fn of_rows(call: &Call, index: usize) -> Result<Option<Tensor>> {
    let shaped = |numbers: &Tensor| match numbers.shape() {
        [1] => numbers.reshape([0usize; 0]),
        [_] => numbers.expand_dims(1),
        _ => Ok(numbers.clone()),
    };
    call.maybe_tensor(index)?.map(shaped).transpose()
}

/// The inputs are the left matrix and its zero point, and those of the right.
pub fn integer_product(call: &Call, [a, a_zero, b, b_zero]: [usize; 4]) -> Result<Tensor> {
    let left = centred(call.tensor(a)?, of_rows(call, a_zero)?)?;
    exact_product(&left, &centred(call.tensor(b)?, call.maybe_tensor(b_zero)?.cloned())?)
}

/// Input 6 is the result's scale, and input 7 its zero point.
fn requantized(call: &Call, sums: Tensor, scale: Result<Tensor>) -> Result<Value> {
    stepped((sums * (scale / call.tensor(6)?))?, Some(call.tensor(7)?), call.value(7)?.dtype(), false)
}

fn linear_product(call: &Call) -> Result<Value> {
    let scale = of_rows(call, 1)?.ok_or_else(|| error!("input 1 is missing")) * call.tensor(4)?;
    requantized(call, integer_product(call, [0, 2, 3, 5])?, scale)
}

/// As a product of matrices, since the faster ways to convolve are not exact.
fn integer_conv(call: &Call, [x, x_zero, w, w_zero]: [usize; 4], window: &Window, groups: usize) -> Result<Tensor> {
    let (x, weight) = (centred(call.tensor(x)?, call.maybe_tensor(x_zero)?.cloned())?, call.tensor(w)?);
    check_groups(&x, weight, groups)?;
    let zeros = call.maybe_tensor(w_zero)?.map(|zeros| per_channel(zeros, weight.axes() + 1)).transpose()?;
    let (size, batch, outputs) = (spatial(weight)?, x.len(0)?, weight.len(0)?);
    let taps = windows::taps(&x, size, &window.slidings(spatial(&x)?, size)?, 0.0)?;
    let patches = Tensor::stack(&taps.iter().collect::<Vec<_>>(), 2)?;
    let (places, depth) = (&patches.shape()[3..], weight.len(1)? * taps.len());
    let filters = centred(weight, zeros)?.reshape([groups, outputs / groups, depth])?;
    let sums = exact_product(&filters, &patches.reshape([batch, groups, depth, places.iter().product()])?)?;
    sums.reshape([&[batch, outputs], places].concat())
}

fn conv_integer(node: &mut Setup) -> Result<Operator> {
    let (window, groups) = (Window::new(node)?, node.count("group", Some(1))?);
    single(move |call| Ok(integer_conv(call, [0, 2, 1, 3], &window, groups)?.into()))
}

fn linear_conv(node: &mut Setup) -> Result<Operator> {
    let (window, groups) = (Window::new(node)?, node.count("group", Some(1))?);
    single(move |call| {
        let sums = integer_conv(call, [0, 2, 3, 5], &window, groups)?;
        let (axes, bias) = (sums.axes(), call.maybe_tensor(8)?);
        let sums = plus(sums, bias.map(|bias| per_channel(bias, axes)).transpose()?.as_ref())?;
        requantized(call, sums, call.tensor(1)? * per_channel(call.tensor(4)?, axes))
    })
}
