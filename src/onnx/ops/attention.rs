//! Attention and rotary positions.

use super::indexing::counting;
use super::{Entry, plus};
use crate::error::Result;
use crate::lazy::{Attention, DType, Tensor};
use crate::onnx::call::{Call, Operator, plain, several};
use crate::onnx::rewrite::rope::rotated;
use crate::onnx::setup::{Setup, required};
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[("Attention", 3..=7, attention), ("RotaryEmbedding", 3..=4, rotary)];

/// From `[batch, tokens, heads * width]` to `[batch, heads, tokens, width]`.
pub fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let &[batch, tokens, width] = x.shape() else { bail!("{x:?} must be [batch, tokens, heads * width]") };
    x.reshape([batch, tokens, heads, width / heads.max(1)])?.transpose(1, 2)
}

pub fn join_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.reshape([x.len(0)?, x.len(2)?, x.len(1)? * x.len(3)?])
}

/// The past tokens, if there are any, and then the new ones.
pub fn appended(past: Option<&Tensor>, new: Tensor) -> Result<Tensor> {
    past.map_or(Ok(new.clone()), |past| Tensor::concatenate(&[past, &new], 2))
}

/// How the scores are made, and which of them count.
#[derive(Default)]
pub struct Scoring {
    pub scale: Option<f32>,
    /// If it is above 0, `tanh` bounds the scores by it.
    pub cap: f32,
    pub bias: Option<Tensor>,
    pub visible: Option<Tensor>,
    /// The last query stands at the last key.
    pub is_causal: bool,
}

impl Scoring {
    pub fn add(&mut self, term: Tensor) -> Result<()> {
        plus(term, self.bias.as_ref()).map(|sum| self.bias = Some(sum))
    }

    pub fn show(&mut self, visible: Tensor) -> Result<()> {
        self.visible = Some(self.visible.as_ref().map_or(Ok(visible.clone()), |earlier| earlier.and(&visible))?);
        Ok(())
    }

    /// Shows each query only the keys up to so far behind and ahead of it. The first stands at key `offset`.
    pub fn limit(
        &mut self,
        [queries, keys]: [usize; 2],
        offset: &Tensor,
        [behind, ahead]: [Option<i64>; 2],
    ) -> Result<()> {
        let age = ((counting(queries, 2, 4)? + offset)? - Tensor::arange(0..keys))?;
        behind.into_iter().try_for_each(|most| self.show(age.less_equal(most)?))?;
        ahead.into_iter().try_for_each(|most| self.show(age.greater_equal(-most)?))
    }

    /// The scores as they are, bounded, masked, and as weights.
    fn stages(&self, queries: &Tensor, keys: &Tensor) -> Result<[Tensor; 4]> {
        let scale = self.scale.unwrap_or((queries.len(3)? as f32).sqrt().recip());
        let raw = (queries.matmul(&for_all_heads(keys, queries)?.transpose(2, 3)?)? * scale)?;
        let bounded = if self.cap > 0.0 { ((&raw / self.cap)?.tanh()? * self.cap)? } else { raw.clone() };
        let mut masked = plus(bounded.clone(), self.bias.as_ref())?;
        if let Some(visible) = &self.visible {
            masked = visible.select(masked, f32::NEG_INFINITY)?;
        }
        if self.is_causal {
            let visible = Tensor::full(&raw.shape()[2..], true)?.tril(keys.len(2)? as i64 - queries.len(2)? as i64)?;
            masked = visible.select(masked, f32::NEG_INFINITY)?;
        }
        ensure!(masked.shape() == raw.shape(), "the mask must broadcast to the scores {:?}", raw.shape());
        Ok([raw, bounded, masked.clone(), masked.softmax(-1)?])
    }

    /// All have their heads along axis 1.
    pub fn attend(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        if self.cap > 0.0 {
            return self.stages(queries, keys)?[3].matmul(&for_all_heads(values, queries)?);
        }
        let mut how = Attention::heads(queries.len(1)?);
        how = self.scale.into_iter().fold(how, Attention::scale);
        how = self.bias.iter().fold(how, Attention::bias);
        if let Some(visible) = &self.visible {
            how = how
                .mask(&visible.reshape([&vec![1; 4usize.saturating_sub(visible.axes())], visible.shape()].concat())?);
        }
        queries.attention(keys, values, &if self.is_causal { how.causal() } else { how })
    }
}

fn for_all_heads(shared: &Tensor, queries: &Tensor) -> Result<Tensor> {
    shared.repeat(queries.len(1)? / shared.len(1)?.max(1), 1)
}

/// A mask may be shorter than the keys, and then hides the rest.
fn add_mask(scoring: &mut Scoring, mask: &Tensor, keys: usize) -> Result<()> {
    let margins = [[0, keys.saturating_sub(mask.len(-1)?) as isize]];
    match mask.dtype() {
        DType::BOOL => scoring.show(mask.pad(&margins, false)?),
        _ => scoring.add(mask.astype(DType::F32)?.pad(&margins, f32::NEG_INFINITY)?),
    }
}

fn attention(node: &mut Setup) -> Result<Operator> {
    // The softmax is in F32, which serves wherever the model asks for a float.
    node.only("softmax_precision", &[1, 10, 11, 16])?;
    let (scale, cap, is_causal) =
        (node.maybe_float("scale")?, node.float("softcap", 0.0)?, node.flag("is_causal", false)?);
    let heads = [node.maybe_count("q_num_heads")?, node.maybe_count("kv_num_heads")?];
    let window =
        [node.int("left_window_size", -1)?, node.int("right_window_size", -1)?].map(|size| (size >= 0).then_some(size));
    let (stage, gives_scores) = (node.int("qk_matmul_output_mode", 0)?, node.has_output(3));
    ensure!((0..4).contains(&stage), BadFile: "there is no qk_matmul_output_mode {stage}");
    several(4, move |call: &Call| {
        let is_joined = call.value(0)?.axes() == 3;
        let operand = |index: usize| match call.tensor(index)? {
            x if is_joined => split_heads(x, required("q_num_heads or kv_num_heads", heads[index.min(1)])?),
            x if x.axes() == 4 && heads[index.min(1)].is_none_or(|heads| heads == x.shape()[1]) => Ok(x.clone()),
            x => bail!("{x:?} must be [batch, heads, tokens, width]"),
        };
        let (queries, past) = (operand(0)?, call.maybe_tensor(4)?);
        let (keys, values) = (appended(past, operand(1)?)?, appended(call.maybe_tensor(5)?, operand(2)?)?);
        let (counts, mut scoring) = ([queries.len(2)?, keys.len(2)?], Scoring { scale, cap, ..Scoring::default() });
        call.maybe_tensor(3)?.into_iter().try_for_each(|mask| add_mask(&mut scoring, mask, counts[1]))?;
        let earlier = past.map_or(Ok(0), |past| past.len(2))?;
        let mut offset = Tensor::full(&[], earlier)?;
        if let Some(lengths) = call.maybe_tensor(6)? {
            ensure!(past.is_none(), "it cannot have both a past and nonpad_kv_seqlen");
            let lengths = lengths.reshape([-1, 1, 1, 1])?;
            scoring.show(lengths.greater(Tensor::arange(0..counts[1]))?)?;
            offset = (lengths - counts[0])?;
        }
        scoring.is_causal = is_causal && call.maybe(6).is_none() && earlier + counts[0] == counts[1];
        scoring.limit(
            counts,
            &offset,
            [window[0], if is_causal && !scoring.is_causal { Some(0) } else { window[1] }],
        )?;

        let (mixed, dtype) = (scoring.attend(&queries, &keys, &values)?, call.value(0)?.dtype());
        let mut results = vec![
            Value::typed(if is_joined { join_heads(&mixed)? } else { mixed }, dtype)?,
            Value::typed(keys.clone(), dtype)?,
            Value::typed(values, call.value(2)?.dtype())?,
        ];
        if gives_scores {
            results.push(Value::typed(scoring.stages(&queries, &keys)?[stage as usize].clone(), dtype)?);
        }
        Ok(results)
    })
}

/// Rotates the first elements of each head of `[batch, heads, tokens, width]`. The tables are `[batch or 1, tokens, pairs]`.
pub fn rotate(x: &Tensor, tables: [Tensor; 2], interleaved: bool) -> Result<Tensor> {
    let (len, width) = (2 * tables[0].len(-1)?, x.len(3)?);
    let fits = tables.iter().all(|table| table.axes() == 3 && 2 * table.shape()[2] == len) && len <= width;
    ensure!(fits, "the tables {tables:?} do not fit {x:?}");
    let [cosines, sines] =
        tables.map(|table| if interleaved { table.repeat(2, -1) } else { table.tile(2, -1) }?.expand_dims(1));
    // Tokens come before heads in memory, as the products on both sides have them.
    let [part, rest, cosines, sines] =
        [x.narrow(3, 0..len), x.narrow(3, len..width), cosines, sines].map(|each| each?.transpose(1, 2));
    let part = part?;
    let turned = rotated(&(&part * cosines)?, &part, &sines?, interleaved)?;
    Tensor::concatenate(&[&turned, &rest?], 3)?.transpose(1, 2)
}

/// [`rotate`] for either layout of the heads. A `width` of 0 rotates as much as the tables cover.
pub fn rotate_heads(x: &Tensor, heads: usize, width: i64, tables: [Tensor; 2], interleaved: bool) -> Result<Tensor> {
    let pairs = if width > 0 { width as usize / 2 } else { tables[0].len(-1)? };
    let [cosines, sines] = tables.map(|table| table.narrow(-1, 0..pairs));
    match x.axes() {
        4 => rotate(x, [cosines?, sines?], interleaved),
        _ => join_heads(&rotate(&split_heads(x, heads)?, [cosines?, sines?], interleaved)?),
    }
}

fn rotary(node: &mut Setup) -> Result<Operator> {
    let (heads, width) = (node.int("num_heads", 0)?.max(0) as usize, node.int("rotary_embedding_dim", 0)?);
    let interleaved = node.flag("interleaved", false)?;
    plain(move |call| {
        let table = |index: usize| match call.maybe_tensor(3)? {
            Some(positions) => positions.embedding(call.tensor(index)?),
            None => call.tensor(index).cloned(),
        };
        rotate_heads(call.tensor(0)?, heads, width, [table(1)?, table(2)?], interleaved)
    })
}
