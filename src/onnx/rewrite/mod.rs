//! Recognises fused operations in the pieces that exporters leave.
//!
//! A value may carry a *form*, which says how it was derived. The operator that completes a pattern builds the fused operation
//! from the form's operands. The pieces are lazy, so they cost nothing unless something else reads them.

pub mod attention;
pub mod curves;
pub mod filters;
pub mod norms;
pub mod quantized;
pub mod rope;

use super::call::Pass;
use super::value::Value;
use crate::error::Result;
use crate::lazy::Tensor;

/// The values in a form are bare, or have a form that holds only bare ones. So forms keep little alive.
pub enum Form {
    /// A constant that the file has as integers of four bits, or floats of eight.
    Narrow,
    Curve(curves::Curve),
    /// The mean over so many of the last axes, which stay.
    Mean(Value, usize),
    /// The value less its [`Form::Mean`].
    Centred(Value, usize),
    Moment(norms::Moment),
    Scores(attention::Scores),
    /// The softmax of scores.
    Weights(attention::Scores),
    /// Where such weights are NaN.
    NanWeights(Value),
    Repeated(attention::Repeated),
    Rope(rope::Piece),
    Quantized(quantized::Quantized),
}

/// The functions of each element that patterns consist of.
#[derive(Clone, Copy, PartialEq)]
pub enum Piece {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Neg,
    Sqrt,
    Reciprocal,
    Erf,
    Tanh,
    Sigmoid,
    IsNan,
}

/// What a rule makes of a result.
pub enum Finding {
    /// It is a step on the way.
    Form(Form),
    /// It completes the pattern of this name.
    Fused(&'static str, Result<Tensor>),
}

/// `result`, or what `rule` makes of it.
pub fn apply(pass: &Pass, result: Value, rule: impl FnOnce(&Value) -> Option<Finding>) -> Result<Value> {
    match (pass.rewrites && result.small().is_none() && result.elements() > 0).then(|| rule(&result)).flatten() {
        None => Ok(result),
        Some(Finding::Form(form)) => Ok(result.with(form)),
        Some(Finding::Fused(name, fused)) => {
            pass.count(name);
            Value::typed(fused?, result.dtype())
        }
    }
}

pub fn unary(piece: Piece, x: &Value) -> Option<Finding> {
    match (piece, x.form()) {
        _ if !x.dtype().is_real() => None,
        (Piece::IsNan, Some(Form::Weights(_))) => Some(Finding::Form(Form::NanWeights(x.bare()))),
        (Piece::Neg, _) => rope::negated(x),
        (Piece::Sqrt, _) => norms::raised(x, 0.5),
        (Piece::Reciprocal, _) => norms::raised(x, -1.0),
        _ => curves::gated(piece, x),
    }
}

pub fn binary(piece: Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    let rule = |a: &Value, b: &Value| {
        quantized::binary(piece, a, b, result)
            .or_else(|| norms::binary(piece, a, b, result))
            .or_else(|| attention::binary(piece, a, b, result))
            .or_else(|| rope::binary(piece, a, b, result))
    };
    let commutes = matches!(piece, Piece::Add | Piece::Mul);
    let found = || rule(a, b).or_else(|| commutes.then(|| rule(b, a))?).or_else(|| curves::binary(piece, a, b, result));
    result.dtype().is_real().then(found)?
}
