//! Attention: a product, scales and masks, a softmax, and another product.

use super::{Finding, Form, Piece, curves};
use crate::error::Result;
use crate::lazy::{Attention, Keep, Tensor};
use crate::onnx::value::Value;

/// Adding a score to a number below this leaves the number, so replacing a finite score by it is an addition.
const ABSORBING: f32 = -1e30;

/// `scale * queries @ keys + bias`
#[derive(Clone)]
pub struct Scores {
    queries: Tensor,
    /// Transposed.
    keys: Tensor,
    /// The keys before their heads were repeated, if they were. These are not transposed.
    fewer_keys: Option<Tensor>,
    scale: f32,
    bias: Option<Tensor>,
    /// Whether some of the bias stands for scores that were replaced.
    replaces: bool,
    /// The axes before the matrices, as the bias broadcasts to them. Exporters join and split them at will.
    stack: Vec<usize>,
}

/// Keys or values whose heads each serve several of the queries'.
#[derive(Clone)]
pub struct Repeated {
    /// `[batch, heads, tokens, width]`
    heads: Tensor,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// `[batch, heads, copies, tokens, width]`
    Expanded,
    Joined,
    /// Joined, and with the last two axes swapped.
    Transposed,
}

fn stack_of(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(2)]
}

fn matrix_of(shape: &[usize]) -> &[usize] {
    &shape[stack_of(shape).len()..]
}

fn fewer_heads(value: &Value, layout: Layout) -> Option<Tensor> {
    let Form::Repeated(repeated) = value.form()? else { return None };
    (repeated.layout == layout).then(|| repeated.heads.clone())
}

impl Scores {
    fn plus(&self, term: Result<Tensor>, result: &Value) -> Option<Finding> {
        let (term, stack) = (term.ok()?, stack_of(result.shape()).to_vec());
        let bias = match &self.bias {
            Some(bias) => (bias + term).ok().filter(|_| stack == self.stack)?,
            None => term,
        };
        Some(Finding::Form(Form::Scores(Self { bias: Some(bias), stack, ..self.clone() })))
    }

    fn replaced(&self, term: Result<Tensor>, result: &Value) -> Option<Finding> {
        Self { replaces: true, ..self.clone() }.plus(term, result)
    }

    /// A score that was replaced may have been NaN, which only minus infinity hides. That gives the same weights wherever a
    /// row has other keys.
    fn hiding(&self, bias: &Tensor) -> Result<Tensor> {
        if !self.replaces || bias.axes() == 0 {
            return Ok(bias.clone());
        }
        let has_others = bias.max(Keep(-1))?.greater(ABSORBING / 2.0)?;
        has_others.select(bias.greater(ABSORBING)?.select(bias, f32::NEG_INFINITY)?, bias)
    }

    fn attend(&self, values: &Value, shape: &[usize]) -> Result<Tensor> {
        let (&heads, outer) = self.stack.split_last().expect("scores are a stack");
        let stack = [outer.iter().product(), heads];
        let with_heads = |each: &Tensor| each.reshape([&stack, matrix_of(each.shape())].concat());
        let (keys, values) = match (&self.fewer_keys, fewer_heads(values, Layout::Joined)) {
            (Some(keys), Some(values))
                if keys.shape()[..2] == values.shape()[..2] && self.keys.shape()[..2] == stack =>
            {
                (keys.clone(), values)
            }
            _ => (with_heads(&self.keys)?.transpose(2, 3)?, with_heads(values.tensor()?)?),
        };
        let mut how = Attention::heads(heads).scale(self.scale);
        match &self.bias.as_ref().map(|bias| self.hiding(bias)).transpose()? {
            Some(bias) if self.stack.len() > 2 && bias.axes() > 3 => {
                how = how.bias(&with_heads(&bias.broadcast_to(&[&self.stack, matrix_of(bias.shape())].concat())?)?);
            }
            Some(bias) => how = how.bias(bias),
            None => {}
        }
        with_heads(&self.queries)?.attention(&keys, &values, &how)?.reshape(shape.iter().copied())
    }
}

pub fn product(a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    let stack = stack_of(a.shape());
    if stack.is_empty() || stack != stack_of(b.shape()) || !result.dtype().is_real() || a.elements() == 0 {
        return None;
    }
    if let Some(Form::Weights(scores)) = a.form() {
        return Some(Finding::Fused("attention", scores.attend(b, result.shape())));
    }
    let [(first, queries), (second, keys)] = [a, b].map(curves::unscaled);
    let (fewer_keys, scale) = (fewer_heads(keys, Layout::Transposed), first * second);
    let (queries, keys) = (queries.tensor().ok()?.clone(), keys.tensor().ok()?.clone());
    let scores = Scores { queries, keys, fewer_keys, scale, bias: None, replaces: false, stack: stack.to_vec() };
    scale.is_normal().then_some(Finding::Form(Form::Scores(scores)))
}

pub fn binary(piece: Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    let Form::Scores(scores) = a.form().filter(|_| a.shape() == result.shape())? else { return None };
    let scale = match piece {
        Piece::Add => return scores.plus(b.tensor().cloned(), result),
        Piece::Mul if scores.bias.is_none() => scores.scale * b.known_number()?,
        Piece::Div if scores.bias.is_none() => scores.scale / b.known_number()?,
        _ => return None,
    };
    scale.is_normal().then(|| Finding::Form(Form::Scores(Scores { scale, ..scores.clone() })))
}

pub fn select(condition: &Value, chosen: &Value, otherwise: &Value, result: &Value) -> Option<Finding> {
    let low = |value: &Value| value.known_number().filter(|&number| number <= ABSORBING);
    let truths = condition.tensor().ok()?;
    match (condition.form(), chosen.form(), otherwise.form()) {
        // Exporters zero the rows that are wholly masked, as our softmax does by itself.
        (Some(Form::NanWeights(of)), _, Some(Form::Weights(scores)))
            if of.is(otherwise) && chosen.known_number() == Some(0.0) && otherwise.shape() == result.shape() =>
        {
            Some(Finding::Form(Form::Weights(scores.clone())))
        }
        (_, Some(Form::Scores(scores)), _) if chosen.shape() == result.shape() && scores.bias.is_none() => {
            scores.replaced(truths.select(0.0, low(otherwise)?), result)
        }
        (_, _, Some(Form::Scores(scores))) if otherwise.shape() == result.shape() && scores.bias.is_none() => {
            scores.replaced(truths.select(low(chosen)?, 0.0), result)
        }
        _ => None,
    }
}

/// Along the last axis.
pub fn softmax(x: &Value) -> Option<Finding> {
    let Form::Scores(scores) = x.form()? else { return None };
    Some(Finding::Form(Form::Weights(scores.clone())))
}

/// After a change of shape, or of the type of float.
pub fn carried(x: &Value, result: &Value) -> Option<Finding> {
    let keeps_matrices = result.axes() > 2 && matrix_of(x.shape()) == matrix_of(result.shape());
    Some(Finding::Form(match x.form().filter(|_| keeps_matrices && result.dtype().is_real())? {
        Form::Scores(scores) => Form::Scores(scores.clone()),
        Form::Weights(scores) => Form::Weights(scores.clone()),
        Form::Repeated(Repeated { heads, layout: Layout::Expanded })
            if result.axes() == 4 && result.shape()[0] == x.shape()[0] =>
        {
            Form::Repeated(Repeated { heads: heads.clone(), layout: Layout::Joined })
        }
        _ => return None,
    }))
}

pub fn expanded(x: &Value, result: &Value) -> Option<Finding> {
    let (&[batch, heads, 1, tokens, width], &[_, _, copies, _, _]) = (x.shape(), result.shape()) else { return None };
    let heads = x.tensor().ok()?.reshape([batch, heads, tokens, width]).ok();
    let heads = heads.filter(|_| result.elements() == x.elements() * copies)?;
    Some(Finding::Form(Form::Repeated(Repeated { heads, layout: Layout::Expanded })))
}

pub fn permuted(x: &Value, order: &[isize]) -> Option<Finding> {
    let heads = fewer_heads(x, Layout::Joined).filter(|_| order == [0, 1, 3, 2])?;
    Some(Finding::Form(Form::Repeated(Repeated { heads, layout: Layout::Transposed })))
}
