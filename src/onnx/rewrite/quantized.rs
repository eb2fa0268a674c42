//! Products of integers, in the pieces that quantizing tools leave around them.

use super::{Finding, Form, Piece};
use crate::error::Result;
use crate::lazy::{DType, InputRounding, PackedWeights, Tensor};
use crate::onnx::call::{Call, Stage};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;
use crate::onnx::weights::packed_integers;

#[derive(Clone)]
pub enum Quantized {
    /// Dequantized from these integers, scales and zero points: along an axis, in blocks unless their length is 0.
    Matrix { values: Value, scales: Value, zeros: Option<Value>, axis: usize, block: usize },
    /// The integers that this value was rounded to.
    Integers(Value, InputRounding),
    /// What this value is after that rounding.
    Rounded(Value, InputRounding),
    /// The first result of `DynamicQuantizeLinear`.
    Dynamic { x: Value, scale: Value, zero: Value },
    /// Its second result.
    Scale,
    /// That scale, times the weights'.
    Scales { own: Value, weights: Value },
    /// `x @ weights.T`, over `scale`.
    Sums { x: Value, scale: Value, weights: PackedWeights },
}

fn form_of(value: &Value) -> Option<&Quantized> {
    if let Some(Form::Quantized(form)) = value.form() { Some(form) } else { None }
}

fn step(form: Quantized) -> Option<Finding> {
    Some(Finding::Form(Form::Quantized(form)))
}

/// The scale and the zero point of a node, which are its inputs 1 and 2, if they are one constant each.
#[derive(Clone, Copy)]
pub struct Grid(Option<(f32, f32)>);

impl Grid {
    pub fn of(node: &Setup) -> Self {
        let number = |index: usize| {
            let is_plain = |each: &Value| each.elements() == 1 && !matches!(each.form(), Some(Form::Narrow));
            Some(node.constant(index).filter(is_plain)?.floats().ok()?[0])
        };
        let is_f32 = node.constant(1).is_some_and(|scale| scale.dtype() == DType::F32);
        let scale = number(1).filter(|scale| is_f32 && scale.is_normal() && *scale > 0.0);
        Self(scale.zip(if node.has_input(2) { number(2) } else { Some(0.0) }))
    }

    fn rounding(self, dtype: DType) -> Option<InputRounding> {
        let ((scale, zero), middles) = (self.0?, [(DType::I8, 0.0), (DType::U8, 128.0)]);
        let zero = zero - middles.into_iter().find(|(own, _)| *own == dtype)?.1;
        (f32::from(zero as i8) == zero).then_some(InputRounding::Fixed { scale, zero: zero as i8 })
    }
}

/// For the result of `QuantizeLinear`, if it has all the range of its type.
pub fn quantized(x: &Value, grid: Grid, result: &Value) -> Option<Finding> {
    step(Quantized::Integers(x.bare(), grid.rounding(result.dtype()).filter(|_| x.dtype() == DType::F32)?))
}

/// Marks the result of `DequantizeLinear`.
pub fn dequantized(call: &Call, grid: Grid, axis: i64, block: usize, result: Value) -> Result<Value> {
    let (values, scales) = (call.value(0)?, call.value(1)?);
    if !call.pass.rewrites || result.dtype() != DType::F32 || ![DType::I8, DType::U8].contains(&values.dtype()) {
        return Ok(result);
    }
    let (result, form) = match (grid.rounding(values.dtype()), form_of(values)) {
        _ if call.pass.stage == Stage::Loading => {
            let (axis, zeros) =
                (if scales.elements() == 1 { 0 } else { values.axis(axis)? }, call.maybe(2).map(Value::bare));
            (result, Quantized::Matrix { values: values.bare(), scales: scales.bare(), zeros, axis, block })
        }
        // The integers are never made.
        (Some(rounding), Some(Quantized::Integers(x, own))) if rounding == *own => {
            call.pass.count("qdq");
            (rounding.applied(x.tensor()?)?.into(), Quantized::Rounded(x.clone(), rounding))
        }
        // Rounding again changes nothing.
        (Some(rounding), _) => (result.clone(), Quantized::Rounded(result, rounding)),
        (None, _) => return Ok(result),
    };
    Ok(result.with(Form::Quantized(form)))
}

/// The integers of a dequantized constant matrix, if the kernels can take its scales.
pub fn packed(weight: &Value, is_transposed: bool) -> Result<Option<PackedWeights>> {
    let Some(&Quantized::Matrix { ref values, ref scales, ref zeros, axis, block }) = form_of(weight) else {
        return Ok(None);
    };
    let (depth_axis, is_single) = (usize::from(is_transposed), scales.elements() == 1);
    let (inputs, has_blocks) = (values.shape()[depth_axis], block > 0 && !is_single);
    let suits = is_single || (axis == depth_axis) == has_blocks && (block >= inputs || block.is_multiple_of(16));
    if !suits {
        return Ok(None);
    }
    let as_rows = |each: &Value| if is_transposed { each.tensor().cloned() } else { each.tensor()?.transpose(0, 1) };
    let factors = |each: &Value| if has_blocks { as_rows(each) } else { each.tensor()?.reshape([-1, 1]) };
    let (block, zeros) = (if has_blocks { block } else { inputs }, zeros.as_ref().map(factors).transpose()?);
    packed_integers(&as_rows(values)?, block, &factors(scales)?, zeros.as_ref()).map(Some)
}

/// What the value is rounded from, and how.
pub fn unrounded(value: &Value) -> Option<(&Value, InputRounding)> {
    if let Quantized::Rounded(x, rounding) = form_of(value)? { Some((x, *rounding)) } else { None }
}

/// Marks the results of `DynamicQuantizeLinear`.
pub fn dynamic(call: &Call, [integers, scale, zero]: [Value; 3]) -> Result<Vec<Value>> {
    if !call.pass.rewrites {
        return Ok(vec![integers, scale, zero]);
    }
    let form = Quantized::Dynamic { x: call.value(0)?.bare(), scale: scale.bare(), zero: zero.bare() };
    Ok(vec![integers.with(Form::Quantized(form)), scale.with(Form::Quantized(Quantized::Scale)), zero])
}

/// The floats and the scale of integers that `DynamicQuantizeLinear` made along with this zero point.
pub fn before_dynamic<'a>(integers: &'a Value, zero: Option<&Value>) -> Option<[&'a Value; 2]> {
    match form_of(integers)? {
        Quantized::Dynamic { x, scale, zero: own } if own.is(zero?) => Some([x, scale]),
        _ => None,
    }
}

/// For the result of `MatMulInteger`.
pub fn sums(call: &Call, weights: &PackedWeights) -> Option<Finding> {
    let [x, scale] = before_dynamic(call.maybe(0)?, call.maybe(2))?.map(Value::clone);
    step(Quantized::Sums { x, scale, weights: weights.clone() })
}

/// For the result of `Cast`.
pub fn cast(x: &Value, result: &Value) -> Option<Finding> {
    step(form_of(x).filter(|form| matches!(form, Quantized::Sums { .. }) && result.dtype() == DType::F32)?.clone())
}

pub fn binary(piece: Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    match (piece, form_of(a)?, form_of(b)) {
        (Piece::Mul, Quantized::Sums { x, scale, weights }, other) if result.shape() == a.shape() => {
            let product = || x.tensor()?.packed_linear(weights, InputRounding::Dynamic);
            let fused: Result<Tensor> = match other {
                Some(Quantized::Scale) if b.is(scale) => product(),
                Some(Quantized::Scales { own, weights }) if own.is(scale) => {
                    product().and_then(|y| y * weights.tensor()?)
                }
                _ => return None,
            };
            Some(Finding::Fused("dynamic_int8", fused))
        }
        (Piece::Mul, Quantized::Scale, None) => step(Quantized::Scales { own: a.bare(), weights: b.bare() }),
        _ => None,
    }
}
