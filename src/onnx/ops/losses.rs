//! Losses.

use super::Entry;
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Operator, several};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("NegativeLogLikelihoodLoss", 2..=3, |node| loss(node, false)),
    ("SoftmaxCrossEntropyLoss", 2..=3, |node| loss(node, true)),
];

#[derive(Clone, Copy)]
enum Total {
    Mean,
    Sum,
    None,
}

fn loss(node: &mut Setup, takes_logits: bool) -> Result<Operator> {
    let total = node.choice("reduction", &[("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)])?;
    let ignored = node.maybe_int("ignore_index")?;
    several(1 + usize::from(takes_logits), move |call| {
        let (x, labels, dtype) = (call.tensor(0)?, call.tensor(1)?, call.value(0)?.dtype());
        let logs = if takes_logits { x.log_softmax(1)? } else { x.clone() };
        let counts = ignored.map_or_else(|| Tensor::full(labels.shape(), true), |ignored| labels.not_equal(ignored))?;
        let labels = counts.select(labels, 0)?;
        let weights =
            call.maybe_tensor(2)?.map_or_else(|| Tensor::full(&[], 1.0), |weights| weights.take(&labels, 0))?;
        let weights = counts.select(weights, 0.0)?;
        let chosen = logs.take_along_axis(&labels.expand_dims(1)?, 1)?.reshape(labels.shape().iter().copied())?;
        let losses = (-chosen)?.mul_or_zero(&weights)?;
        let result = match total {
            Total::Mean => (losses.sum(..)? / weights.sum(..))?,
            Total::Sum => losses.sum(..)?,
            Total::None => losses,
        };
        Ok(vec![Value::typed(result, dtype)?, Value::typed(logs, dtype)?])
    })
}
