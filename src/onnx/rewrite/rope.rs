//! Rotary positions, as `x * cos + concat(-second half, first half) * sin`. It becomes one pass over `x`.

use super::{Finding, Form};
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::value::Value;

/// Each holds `x`.
pub enum Piece {
    FirstHalf(Value),
    SecondHalf(Value),
    NegatedSecondHalf(Value),
    Turned(Value),
    /// With the sines.
    TurnedTimes(Value, Tensor),
}

fn piece_of(value: &Value) -> Option<&Piece> {
    if let Form::Rope(piece) = value.form()? { Some(piece) } else { None }
}

fn found(piece: Piece) -> Option<Finding> {
    Some(Finding::Form(Form::Rope(piece)))
}

/// `straight` plus `x` turned by a right angle and times `sines`. The last axis holds two halves, or else pairs.
pub fn rotated(straight: &Tensor, x: &Tensor, sines: &Tensor, interleaved: bool) -> Result<Tensor> {
    let half = x.len(-1)? / 2;
    let (split, axis, signs) = if interleaved { ([half, 2], -1, [1, 2]) } else { ([2, half], -2, [2, 1]) };
    let paired = |each: &Tensor| each.reshape([&each.shape()[..each.axes() - 1], &split].concat());
    let signed = (paired(sines)? * Tensor::new(&[-1.0, 1.0], &signs)?)?;
    (paired(straight)? + paired(x)?.flip(axis)? * signed)?.reshape(x.shape().iter().copied())
}

/// `result` is the positions of the last axis of `x` from `start` on, and all of the other axes.
pub fn sliced(x: &Value, start: usize, result: &Value) -> Option<Finding> {
    let half = *result.shape().last().filter(|_| 2 * result.elements() == x.elements() && x.dtype().is_real())?;
    match start {
        0 => found(Piece::FirstHalf(x.bare())),
        _ if start == half => found(Piece::SecondHalf(x.bare())),
        _ => None,
    }
}

pub fn negated(half: &Value) -> Option<Finding> {
    if let Piece::SecondHalf(x) = piece_of(half)? { found(Piece::NegatedSecondHalf(x.clone())) } else { None }
}

pub fn joined(parts: &[&Value], result: &Value) -> Option<Finding> {
    let [first, second] = parts else { return None };
    match (piece_of(first)?, piece_of(second)?) {
        (Piece::NegatedSecondHalf(x), Piece::FirstHalf(same)) if x.is(same) && x.shape() == result.shape() => {
            found(Piece::Turned(x.clone()))
        }
        _ => None,
    }
}

pub fn binary(function: super::Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    // Pairing takes one more axis.
    let fits = a.shape() == result.shape() && b.shape().last() == a.shape().last() && a.axes() < 8;
    match (function, piece_of(a).filter(|_| fits)?) {
        (super::Piece::Mul, Piece::Turned(x)) => found(Piece::TurnedTimes(x.clone(), b.tensor().ok()?.clone())),
        (super::Piece::Add, Piece::TurnedTimes(x, sines)) => {
            Some(Finding::Fused("rope", rotated(b.tensor().ok()?, x.tensor().ok()?, sines, false)))
        }
        _ => None,
    }
}
