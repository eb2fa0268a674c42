//! Layer norm and RMS norm.

use super::{Finding, Form, Piece, curves};
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::value::Value;

/// `(mean(y * y) + eps) ^ power` over the last axes, where `y` is `x` or its deviation from the mean.
#[derive(Clone)]
pub struct Moment {
    x: Value,
    axes: usize,
    is_centred: bool,
    eps: f32,
    power: f32,
}

/// Over so many of the last axes together.
pub fn normalized(x: &Tensor, axes: usize, centres: bool, eps: f32) -> Result<Tensor> {
    let (outer, inner) = x.shape().split_at(x.axes() - axes);
    let rows = x.reshape([outer, &[inner.iter().product()]].concat())?;
    if centres { rows.layer_norm(&(), eps) } else { rows.rms_norm(&(), eps) }?.reshape(x.shape().iter().copied())
}

/// The mean over so many of the last axes, which stay.
pub fn mean(of: &Value, axes: usize) -> Option<Finding> {
    let Some(y) = curves::root(of) else { return Some(Finding::Form(Form::Mean(of.bare(), axes))) };
    let (x, is_centred) = match y.form() {
        Some(Form::Centred(x, centred)) if *centred == axes => (x, true),
        _ => (y, false),
    };
    Some(Finding::Form(Form::Moment(Moment { x: x.bare(), axes, is_centred, eps: 0.0, power: 1.0 })))
}

pub fn raised(base: &Value, exponent: f32) -> Option<Finding> {
    let Form::Moment(moment) = base.form()? else { return None };
    Some(Finding::Form(Form::Moment(Moment { power: moment.power * exponent, ..moment.clone() })))
}

pub fn binary(piece: Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    if result.shape() != a.shape() && result.shape() != b.shape() {
        return None;
    }
    match (piece, b.form()) {
        (Piece::Sub, Some(Form::Mean(x, axes))) if x.is(a) => Some(Finding::Form(Form::Centred(x.clone(), *axes))),
        (Piece::Pow, _) if result.shape() == a.shape() => raised(a, b.known_number()?),
        (Piece::Add, Some(Form::Moment(moment))) if moment.power == 1.0 && result.shape() == b.shape() => {
            let eps = moment.eps + a.known_number().filter(|&eps| eps >= 0.0)?;
            Some(Finding::Form(Form::Moment(Moment { eps, ..moment.clone() })))
        }
        (Piece::Div, _) if a.known_number() == Some(1.0) && result.shape() == b.shape() => raised(b, -1.0),
        (Piece::Div, Some(Form::Moment(moment))) if moment.power == 0.5 => completed(a, moment),
        (Piece::Mul, Some(Form::Moment(moment))) if moment.power == -0.5 => completed(a, moment),
        _ => None,
    }
}

fn completed(y: &Value, &Moment { ref x, axes, is_centred, eps, .. }: &Moment) -> Option<Finding> {
    let fits = match y.form() {
        Some(Form::Centred(own, centred)) if is_centred => own.is(x) && *centred == axes,
        _ => !is_centred && y.is(x),
    };
    let x = x.tensor().ok().filter(|_| fits)?;
    Some(Finding::Fused(if is_centred { "layer_norm" } else { "rms_norm" }, normalized(x, axes, is_centred, eps)))
}
