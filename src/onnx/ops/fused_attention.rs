//! ONNX Runtime's own operators for attention.

use super::attention::{Scoring, appended, join_heads, rotate, rotate_heads, split_heads};
use super::products::Factor;
use super::{Entry, plus, windows};
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Call, Operator, plain, several};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const MICROSOFT: &[Entry] = &[
    ("Attention", 2..=6, attention),
    ("MultiHeadAttention", 3..=8, multi_head),
    ("GroupQueryAttention", 1..=11, group_query),
    ("RotaryEmbedding", 4..=4, rotary),
];

/// A scale of 0 stands for the usual one.
fn scale(node: &mut Setup) -> Result<Option<f32>> {
    Ok(node.maybe_float("scale")?.filter(|&scale| scale != 0.0))
}

fn typed(call: &Call, results: impl IntoIterator<Item = Tensor>) -> Result<Vec<Value>> {
    results.into_iter().map(|result| Value::typed(result, call.value(0)?.dtype())).collect()
}

/// What `Attention` and `MultiHeadAttention` have in common.
pub struct Heads {
    pub count: usize,
    scale: Option<f32>,
    is_causal: bool,
    /// What a mask adds to the scores that it hides.
    hidden: f32,
}

impl Heads {
    pub fn new(node: &mut Setup) -> Result<Self> {
        let (count, is_causal) = (node.count("num_heads", None)?, node.flag("unidirectional", false)?);
        Ok(Self { count, scale: scale(node)?, is_causal, hidden: node.float("mask_filter_value", -10000.0)? })
    }

    /// `mask` has a flag for each key, or else the end of each sequence and then perhaps its start.
    pub fn attend(
        &self,
        [queries, keys, values]: [&Tensor; 3],
        mask: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let mut scoring =
            Scoring { scale: self.scale, bias: bias.cloned(), is_causal: self.is_causal, ..Scoring::default() };
        if let Some(mask) = mask {
            let (batch, positions) = (queries.len(0)?, Tensor::arange(0..keys.len(2)?)?);
            let bound = |at: usize| mask.narrow(0, at * batch..(at + 1) * batch)?.reshape([batch, 1, 1, 1]);
            let visible = match *mask.shape() {
                [len] if len == batch => positions.less(bound(0)),
                [len] if len == 2 * batch => positions.less(bound(0))?.and(positions.greater_equal(bound(1))),
                [rows, len] => mask.greater(0)?.reshape([rows, 1, 1, len]),
                [_, _, _] => mask.greater(0)?.expand_dims(1),
                _ => bail!(Unsupported: "ggml lacks masks like {mask:?} for a batch of {batch}"),
            };
            scoring.add(visible?.select(0.0, self.hidden)?)?;
        }
        join_heads(&scoring.attend(queries, keys, values)?)
    }
}

/// Cuts queries, keys and values that stand side by side, and splits their heads.
pub fn unpacked(packed: &Tensor, widths: [usize; 3], heads: [usize; 3]) -> Result<[Tensor; 3]> {
    ensure!(widths.iter().sum::<usize>() == packed.len(-1)?, "{packed:?} does not have parts of {widths:?}");
    let part = |at: usize| {
        let start = widths[..at].iter().sum();
        split_heads(&packed.narrow(-1, start..start + widths[at])?, heads[at])
    };
    Ok([part(0)?, part(1)?, part(2)?])
}

fn attention(node: &mut Setup) -> Result<Operator> {
    node.only("do_rotary", &[0])?;
    node.only("rotary_embedding_dim", &[0])?;
    node.only("past_present_share_buffer", &[0])?;
    let (heads, widths, weights) =
        (Heads::new(node)?, windows::numbers(node, "qkv_hidden_sizes", 1)?, Factor::new(node, 1, false)?);
    let gives_present = node.has_output(1);
    several(2, move |call| {
        let packed = plus(weights.after(call.value(0)?, call)?, call.maybe_tensor(2)?)?;
        let widths = windows::for_each_axis("qkv_hidden_sizes", &widths, 3, packed.len(-1)? / 3)?;
        let [queries, keys, values] = unpacked(&packed, [widths[0], widths[1], widths[2]], [heads.count; 3])?;
        let past = |at: usize| call.maybe_tensor(4)?.map(|both| both.slice(at)).transpose();
        let (keys, values) = (appended(past(0)?.as_ref(), keys)?, appended(past(1)?.as_ref(), values)?);
        let mixed = heads.attend([&queries, &keys, &values], call.maybe_tensor(3)?, call.maybe_tensor(5)?)?;
        let present = gives_present.then(|| Tensor::stack(&[&keys, &values], 0)).transpose()?;
        typed(call, [mixed].into_iter().chain(present))
    })
}

fn multi_head(node: &mut Setup) -> Result<Operator> {
    let heads = Heads::new(node)?;
    several(3, move |call| {
        let width = call.tensor(0)?.len(-1)?;
        let operand = |index: usize| {
            let x = call.tensor(index)?;
            // Keys and values whose heads are split already have their bias in them.
            if x.axes() == 4 && index > 0 {
                return Ok(x.clone());
            }
            let part = index * width..index * width + x.len(-1)?;
            let bias = call.maybe_tensor(3)?.map(|all| all.narrow(0, part)).transpose()?;
            split_heads(&plus(x.clone(), bias.as_ref())?, heads.count)
        };
        let (keys, values) =
            (appended(call.maybe_tensor(6)?, operand(1)?)?, appended(call.maybe_tensor(7)?, operand(2)?)?);
        let is_aligned = call.maybe(6).is_some() || keys.len(2)? == call.tensor(0)?.len(1)?;
        ensure!(!heads.is_causal || is_aligned, Unsupported: "with unidirectional and no past, it needs as many keys as queries");
        let mixed = heads.attend([&operand(0)?, &keys, &values], call.maybe_tensor(4)?, call.maybe_tensor(5)?)?;
        typed(call, [mixed, keys, values])
    })
}

/// For each sequence its so many past tokens, then the new ones, and zeros up to `len`.
fn present(past: Option<&Tensor>, new: Tensor, earlier: &[usize], len: usize) -> Result<Tensor> {
    let kept = past.map_or(Ok(0), |past| past.len(2))?;
    if earlier.iter().all(|&count| count == kept) && kept + new.len(2)? == len {
        return appended(past, new);
    }
    let sequence = |(at, &count): (usize, &usize)| {
        let past = past.map(|past| past.narrow(0, at..at + 1)?.narrow(2, 0..count)).transpose()?;
        let whole = appended(past.as_ref(), new.narrow(0, at..at + 1)?)?;
        ensure!(whole.len(2)? == count + new.len(2)?, "it has no past of {count} tokens");
        whole.pad(&[[0, len as isize - whole.len(2)? as isize], [0, 0]], 0.0)
    };
    let sequences = earlier.iter().enumerate().map(sequence).collect::<Result<Vec<_>>>()?;
    Tensor::concatenate(&sequences.iter().collect::<Vec<_>>(), 0)
}

fn group_query(node: &mut Setup) -> Result<Operator> {
    node.only("smooth_softmax", &[-1, 0])?;
    node.only("qk_output", &[0])?;
    node.only("causal", &[1])?;
    let (heads, shared) = (node.count("num_heads", None)?, node.count("kv_num_heads", None)?);
    let (scale, cap, window) = (scale(node)?, node.float("softcap", 0.0)?, node.int("local_window_size", -1)?);
    let (rotates, interleaved) = (node.flag("do_rotary", false)?, node.flag("rotary_interleaved", false)?);
    several(3, move |call| {
        let (x, counts) = (call.tensor(0)?, [heads, shared, shared]);
        let [mut queries, mut keys, values] = match call.maybe_tensor(1)? {
            Some(keys) => [split_heads(x, heads)?, split_heads(keys, shared)?, split_heads(call.tensor(2)?, shared)?],
            None => {
                x.len(-1).and_then(|all| unpacked(x, counts.map(|count| all / (heads + 2 * shared) * count), counts))?
            }
        };
        let (batch, tokens, total) = (x.len(0)?, x.len(1)?, call.count(6)?);
        let lengths: Vec<_> = call.ints(5)?.into_iter().map(|last| last.saturating_add(1) as usize).collect();
        let fits =
            lengths.len() == batch && lengths.iter().all(|&len| len <= total && (tokens == total || len >= tokens));
        ensure!(fits, "the lengths {lengths:?} do not fit {batch} sequences with {tokens} new tokens of {total}");
        // A first prompt may be padded at its end.
        let earlier: Vec<_> = lengths.iter().map(|&len| if tokens == total { 0 } else { len - tokens }).collect();
        let offsets = Tensor::new(&earlier, &[batch, 1])?;
        if rotates {
            let positions = call.maybe_tensor(9)?.cloned().map_or_else(|| &offsets + Tensor::arange(0..tokens), Ok)?;
            let tables = [positions.embedding(call.tensor(7)?)?, positions.embedding(call.tensor(8)?)?];
            (queries, keys) = (rotate(&queries, tables.clone(), interleaved)?, rotate(&keys, tables, interleaved)?);
        }
        let len = total.max(call.maybe_tensor(3)?.map_or(Ok(0), |past| past.len(2))?);
        let keys = present(call.maybe_tensor(3)?, keys, &earlier, len)?;
        let values = present(call.maybe_tensor(4)?, values, &earlier, len)?;

        let is_causal = lengths.iter().all(|&len| len == total);
        let mut scoring = Scoring { scale, cap, bias: call.maybe_tensor(10)?.cloned(), visible: None, is_causal };
        let reach = [(window > 0).then(|| window - 1), (!is_causal).then_some(0)];
        scoring.limit([tokens, total], &offsets.reshape([batch, 1, 1, 1])?, reach)?;
        if !is_causal {
            scoring.show(Tensor::new(&lengths, &[batch, 1, 1, 1])?.greater(Tensor::arange(0..total))?)?;
        }
        let mixed = scoring.attend(&queries, &keys.narrow(2, 0..total)?, &values.narrow(2, 0..total)?)?;
        typed(call, [join_heads(&mixed)?, keys, values])
    })
}

fn rotary(node: &mut Setup) -> Result<Operator> {
    node.only("is_packed_batching", &[0])?;
    if node.float("scale", 1.0)? != 1.0 {
        node.lacks("a scale");
    }
    let (heads, width) = (node.int("num_heads", 0)?, node.int("rotary_embedding_dim", 0)?);
    let interleaved = node.flag("interleaved", false)?;
    plain(move |call| {
        let (x, mut positions) = (call.tensor(0)?, call.tensor(1)?.clone());
        if positions.axes() < 2 {
            positions = (positions.reshape([1, 1])? + Tensor::arange(0..x.len(-2)?))?;
        }
        let tables = [positions.embedding(call.tensor(2)?)?, positions.embedding(call.tensor(3)?)?];
        let heads = if heads > 0 { heads as usize } else { x.len(-1)? / (2 * tables[0].len(-1)?).max(1) };
        rotate_heads(x, heads, width, tables, interleaved)
    })
}
