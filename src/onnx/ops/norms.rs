//! Normalizations.

use super::shapes::marked;
use super::{Entry, axis, plus};
use crate::error::Result;
use crate::lazy::{DType, Keep, Sliding, Tensor};
use crate::onnx::call::{Call, Operator, plain, several};
use crate::onnx::rewrite::norms::normalized;
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("BatchNormalization", 5..=5, batch_norm),
    ("InstanceNormalization", 3..=3, instance_norm),
    ("GroupNormalization", 3..=3, group_norm),
    ("LayerNormalization", 2..=3, |node| layer_norm(node, true)),
    ("RMSNormalization", 2..=2, |node| layer_norm(node, false)),
    ("SimplifiedLayerNormalization", 2..=2, |node| layer_norm(node, false)),
    ("LpNormalization", 1..=1, lp_norm),
    ("MeanVarianceNormalization", 1..=1, standardize),
    ("LRN", 1..=1, local_response),
];

pub const MICROSOFT: &[Entry] = &[
    ("SkipLayerNormalization", 3..=5, |node| skip_norm(node, true)),
    ("SkipSimplifiedLayerNormalization", 3..=4, |node| skip_norm(node, false)),
    ("EmbedLayerNormalization", 1..=9, embed_norm),
];

/// A vector as it broadcasts along the channels of so many axes.
pub fn per_channel(vector: &Tensor, axes: usize) -> Result<Tensor> {
    vector.reshape([vec![vector.elements()], vec![1; axes.saturating_sub(2)]].concat())
}

fn batch_norm(node: &mut Setup) -> Result<Operator> {
    // The momentum matters only in training.
    let (eps, _) = (node.float("epsilon", 1e-5)?, node.maybe_float("momentum")?);
    node.only("training_mode", &[0])?;
    node.only("spatial", &[1])?;
    node.only("is_test", &[1])?;
    let affine = move |[weight, bias, mean, variance]: [&Tensor; 4]| {
        let scale = (weight / (variance + eps)?.sqrt())?;
        Ok::<_, crate::error::Error>([scale.clone(), (bias - mean * &scale)?])
    };
    let mut folded = None;
    if let [Some(weight), Some(bias), Some(mean), Some(variance)] = [1, 2, 3, 4].map(|index| node.constant(index)) {
        folded = Some(affine([weight.tensor()?, bias.tensor()?, mean.tensor()?, variance.tensor()?])?);
    }
    let known = folded.clone();
    let operator = plain(move |call| {
        let x = call.value(0)?;
        let unfolded = || affine([call.tensor(1)?, call.tensor(2)?, call.tensor(3)?, call.tensor(4)?]);
        let [scale, shift] = folded.clone().map_or_else(unfolded, Ok)?.map(|vector| per_channel(&vector, x.axes()));
        let (shift, scale, channels) = (shift?, scale?, x.shape().get(1).copied().unwrap_or(1));
        ensure!([shift.elements(), scale.elements()] == [channels; 2], "each vector must have the channels of {x:?}");
        (x.tensor()? * &scale) + &shift
    })?;
    Ok(Operator { affine: known, ..operator })
}

fn instance_norm(node: &mut Setup) -> Result<Operator> {
    let eps = node.float("epsilon", 1e-5)?;
    plain(move |call| call.tensor(0)?.group_norm(&(call.tensor(1)?, call.tensor(2)?), call.tensor(0)?.len(1)?, eps))
}

fn group_norm(node: &mut Setup) -> Result<Operator> {
    node.only("stash_type", &[1])?;
    let (eps, groups, is_per_group) = (node.float("epsilon", 1e-5)?, node.count("num_groups", None)?, node.opset < 21);
    plain(move |call| {
        let x = call.tensor(0)?;
        let times = if is_per_group { x.len(1)? / groups } else { 1 };
        x.group_norm(&(&call.tensor(1)?.repeat(times, 0)?, &call.tensor(2)?.repeat(times, 0)?), groups, eps)
    })
}

/// The mean if it `centres`, and the factor that normalizes, over so many of the last axes.
fn statistics(x: &Tensor, axes: usize, centres: bool, eps: f32) -> Result<Vec<Value>> {
    let axes: Vec<_> = (-(axes as isize)..0).collect();
    let (mean, axes) = (x.mean(Keep(&axes[..]))?, Keep(&axes[..]));
    let factor = (1.0 / (if centres { x.var(axes) } else { x.square()?.mean(axes) }? + eps)?.sqrt()?)?;
    Ok(centres.then_some(mean).into_iter().chain([factor]).map(Value::from).collect())
}

fn layer_norm(node: &mut Setup, centres: bool) -> Result<Operator> {
    node.only("stash_type", &[1])?;
    let (axis, eps, has_more) = (node.int("axis", -1)?, node.float("epsilon", 1e-5)?, node.output_count() > 1);
    several(2 + usize::from(centres), move |call| {
        let (x, weight) = (call.value(0)?, call.value(1)?);
        let axes = x.axes() - x.axis(axis)?;
        let scaled = (normalized(x.tensor()?, axes, centres, eps) * weight.tensor()?)?;
        let mut results = vec![Value::typed(plus(scaled, call.maybe_tensor(2)?)?, weight.dtype())?];
        if has_more {
            results.extend(statistics(x.tensor()?, axes, centres, eps)?);
        }
        Ok(results)
    })
}

fn skip_norm(node: &mut Setup, centres: bool) -> Result<Operator> {
    let eps = node.float("epsilon", 1e-12)?;
    if node.has_output(1) || node.has_output(2) {
        node.lacks("the outputs for training");
    }
    several(4, move |call| {
        let (shift, bias) = if centres { (call.maybe_tensor(3)?, 4) } else { (None, 3) };
        let sum = (plus(call.tensor(0)?.clone(), call.maybe_tensor(bias)?) + call.tensor(1)?)?;
        let result = plus((normalized(&sum, 1.min(sum.axes()), centres, eps) * call.tensor(2)?)?, shift)?;
        let dtype = call.value(0)?.dtype();
        Ok(vec![Value::typed(result, dtype)?, Value::nothing(), Value::nothing(), Value::typed(sum, dtype)?])
    })
}

fn embed_norm(node: &mut Setup) -> Result<Operator> {
    let eps = node.float("epsilon", 1e-12)?;
    node.only("mask_index_type", &[0, 1])?;
    several(3, move |call: &Call| {
        let (ids, dtype) = (call.tensor(0)?, call.value(2)?.dtype());
        let positions = call.maybe_tensor(8)?.cloned().map_or_else(|| Tensor::arange(0..ids.len(1)?), Ok)?;
        let placed = (ids.embedding(call.tensor(2)?)? + positions.embedding(call.tensor(3)?))?;
        let segments = call.maybe_tensor(1)?.map(|segments| segments.embedding(call.tensor(4)?)).transpose()?;
        let sum = plus(placed, segments.as_ref())?;
        let result = sum.layer_norm(&(call.tensor(5)?, call.tensor(6)?), eps)?;
        let lengths =
            call.maybe_tensor(7)?.map_or_else(|| Tensor::zeros(&ids.shape()[..1]), |mask| mask.equal(1)?.sum(1))?;
        Ok(vec![Value::typed(result, dtype)?, Value::typed(lengths, DType::I32)?, Value::typed(sum, dtype)?])
    })
}

fn lp_norm(node: &mut Setup) -> Result<Operator> {
    let (axis, p) = (Keep(axis(node.int("axis", -1)?)), node.int("p", 2)?);
    if p != 1 && p != 2 {
        node.lacks(format_args!("p = {p}"));
    }
    plain(move |call| {
        let x = call.tensor(0)?;
        let length = if p == 1 { x.abs()?.sum(axis) } else { x.square()?.sum(axis)?.sqrt() }?;
        length.equal(0.0)?.select(0.0, x / &length)
    })
}

fn standardize(node: &mut Setup) -> Result<Operator> {
    let (listed, eps) = (node.ints("axes")?.unwrap_or(vec![0, 2, 3]), node.float("epsilon", 1e-9)?);
    plain(move |call| {
        let x = call.tensor(0)?;
        let is_reduced = marked(&listed, x.axes())?;
        let axes: Vec<_> =
            (0..x.axes() as isize).filter(|&axis| listed.is_empty() || is_reduced[axis as usize]).collect();
        (x - x.mean(Keep(&axes[..])))? / (x.var(Keep(&axes[..]))?.sqrt()? + eps)
    })
}

fn local_response(node: &mut Setup) -> Result<Operator> {
    let (alpha, beta, bias) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    let size = node.count("size", None)?;
    super::windows::check_taps(&[size])?;
    let sliding = Sliding { padding: [(size as isize - 1) / 2, size as isize / 2], ..Sliding::default() };
    plain(move |call| {
        let x = call.tensor(0)?;
        let means = x.square()?.transpose(1, -1)?.avg_pool(&[size], &[sliding])?.transpose(1, -1)?;
        x / ((means * alpha)? + bias)?.pow(beta)
    })
}
