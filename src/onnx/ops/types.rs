//! Changes of type.

use super::Entry;
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, single};
use crate::onnx::setup::{Setup, required};
use crate::onnx::value::Value;
use crate::onnx::{rewrite, small};

pub const OPERATORS: &[Entry] = &[("Cast", 1..=1, cast), ("CastLike", 2..=2, cast_like), ("BitCast", 1..=1, bit_cast)];

/// These matter only for a result of eight bits of float, a type that is itself reported as lacking.
fn float8_attributes(node: &mut Setup) -> Result<()> {
    node.flag("saturate", true)?;
    node.text("round_mode").map(drop)
}

fn converted(call: &Call, dtype: DType) -> Result<Value> {
    let x = call.value(0)?;
    if let Some(result) = small::cast(x, dtype) {
        return Ok(result);
    }
    let (tensor, is_wide) = (x.tensor()?, [DType::F32, DType::F64].contains(&dtype));
    if is_wide && tensor.dtype() == DType::F32 {
        return Ok(x.retyped(dtype));
    }
    if dtype == x.dtype() && !matches!(x.form(), Some(rewrite::Form::Narrow)) {
        return Ok(x.clone());
    }
    let result = Value::typed(tensor.astype(if is_wide { DType::F32 } else { dtype })?, dtype)?;
    rewrite::apply(call.pass, result, |result| {
        rewrite::attention::carried(x, result).or_else(|| rewrite::quantized::cast(x, result))
    })
}

fn cast(node: &mut Setup) -> Result<Operator> {
    float8_attributes(node)?;
    let dtype = required("to", node.dtype("to")?)?;
    single(move |call| converted(call, dtype))
}

fn cast_like(node: &mut Setup) -> Result<Operator> {
    float8_attributes(node)?;
    single(|call| converted(call, call.value(1)?.dtype()))
}

fn bit_cast(node: &mut Setup) -> Result<Operator> {
    let dtype = required("to", node.dtype("to")?)?;
    single(move |call| {
        let x = call.value(0)?.rounded()?;
        ensure!(x.dtype().size() == dtype.size(), "{x:?} and {dtype} must have elements of the same size");
        let stored = if dtype == DType::BOOL { DType::U8 } else { dtype };
        Ok(Tensor::from_bytes(stored, x.shape(), &x.to_bytes()?)?.astype(dtype)?.into())
    })
}
