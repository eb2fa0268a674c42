//! Networks over tokens, made of the blocks of transformers.

use super::network::{Home, Network, weight_types};
use super::nodes;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::matmul::MAX_DEPTH;
use crate::ops::glu::{Glu, glu};
use crate::ops::matmul::{Hint, Precision, mul_mat, mul_mat_id, out_prod, set_hint, set_precision};
use crate::ops::rope::{Rope, rope};
use crate::ops::view::{permute, reshape, transpose, view};
use crate::ops::{Placement, attention, binary, copy, index, norm, softmax, sort, unary};
use crate::tensor::{GluOp, Shape, TensorRef, UnaryOp};

/// Multiplications in a product, which bounds the time of the reference path.
const MOST_WORK: usize = 3 << 20;
const HEAD: usize = 32;

pub fn draw(net: &mut Network) -> Result<TensorRef> {
    let tokens = net.pick(&[1, 1, 1, 2, 3, 4, 4, 5, 8, 12, 16, 20, 32, 45, 70, 130, 300]);
    let width = net.pick(&[32usize, 64, 96, 128, 256]).next_multiple_of(net.weight_type.block_len());
    let tokens = tokens.min(MOST_WORK / width / width);
    let mut x = if net.one_in(3) { embedding(net, width, tokens) } else { net.input([width, tokens, 1, 1]) }?;
    for _ in 0..net.random.usize(1..4) {
        let blocks = [feed_forward, feed_forward, attend, attend, experts, projections, tied, nodes::some];
        let block = net.pick(&blocks);
        x = block(net, x)?;
    }
    Ok(x)
}

/// Products that are cut into parts.
pub fn draw_extreme(net: &mut Network) -> Result<TensorRef> {
    let (depth, columns) = net.pick(&[(32, 17_000), (MAX_DEPTH + 256, 2)]);
    let (x, shape) = (net.input([depth, columns, 1, 1])?, [depth, net.random.usize(1..6), 1, 1]);
    let (x, [gate, up]) = (unary::scale(net.ctx, x, 0.1, Placement::New)?, weights(net, shape)?);
    let y = mul_mat(net.ctx, gate, x)?;
    let y = if net.one_in(2) { gated(net, y, mul_mat(net.ctx, up, x)?)? } else { y };
    let y = net.tail(y, [shape[1], 1, 1, 1], None)?;
    norm::rms_norm(net.ctx, y, 1e-5, Placement::New)
}

/// Matrices that are stored alike.
fn weights<const N: usize>(net: &mut Network, shape: Shape) -> Result<[TensorRef; N]> {
    let fits = |dtype: &Type| shape[0].is_multiple_of(dtype.block_len());
    let others: Vec<_> = weight_types().into_iter().filter(fits).collect();
    let dtype = if fits(&net.weight_type) && !net.one_in(6) { net.weight_type } else { net.pick(&others) };
    let home = net.pick(&[Home::Repacked, Home::Repacked, Home::Weights, Home::Weights, Home::Allocator]);
    let all = (0..N).map(|_| net.leaf(home, dtype, shape)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| all[index]))
}

/// Into a narrow layer and back through the same weights.
fn tied(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let shape = [x.shape()[0], net.pick(&[5, 16, 48, 144]), 1, 1];
    let [weights] = weights(net, shape)?;
    let hidden = unary::unary(net.ctx, product(net, weights, x)?, UnaryOp::Tanh, Placement::New)?;
    out_prod(net.ctx, weights, transpose(net.ctx, hidden)?)
}

fn product(net: &mut Network, weights: TensorRef, x: TensorRef) -> Result<TensorRef> {
    let y = mul_mat(net.ctx, weights, x)?;
    if net.one_in(20) {
        set_precision(y, Some(1), Precision::F32)?;
    }
    Ok(y)
}

fn linear(net: &mut Network, x: TensorRef, rows: usize, residual: Option<TensorRef>) -> Result<TensorRef> {
    let [weights] = weights(net, [x.shape()[0], rows, 1, 1])?;
    let y = product(net, weights, x)?;
    net.tail(y, [rows, 1, 1, 1], residual)
}

fn embedding(net: &mut Network, width: usize, tokens: usize) -> Result<TensorRef> {
    let ([table], mut random) = (weights(net, [width, 32, 1, 1])?, net.random.fork());
    if net.one_in(3) {
        // An op that cannot read repacked weights.
        net.give(copy::cast(net.ctx, table, Type::F32)?)?;
    }
    index::get_rows(net.ctx, table, net.given(Type::I32, [tokens, 1, 1, 1], |_| random.usize(..32) as f32)?)
}

fn normed(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let y = if net.one_in(4) { norm::norm } else { norm::rms_norm }(net.ctx, x, 1e-5, Placement::New)?;
    if net.one_in(3) { Ok(y) } else { binary::mul(net.ctx, y, net.parameter([x.shape()[0], 1, 1, 1])?, Placement::New) }
}

fn gated(net: &mut Network, gate: TensorRef, up: TensorRef) -> Result<TensorRef> {
    if net.one_in(2) {
        net.compute(up)?;
    }
    let (gate, up) = (net.tempting(gate), net.tempting(up));
    match net.pick(&[Some(GluOp::Swiglu), Some(GluOp::Swiglu), Some(GluOp::Geglu), Some(GluOp::Reglu), None]) {
        Some(kind) => glu(net.ctx, gate, Some(up), Glu::new(kind, false)),
        None => binary::mul(net.ctx, unary::unary(net.ctx, gate, UnaryOp::Silu, Placement::New)?, up, Placement::New),
    }
}

/// As wide as the model, narrower or wider.
fn inner_width(net: &mut Network, width: usize) -> usize {
    net.pick(&[width, width, width / 2, width + 32, 2 * width, 75])
}

fn feed_forward(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (width, h) = (x.shape()[0], normed(net, x)?);
    let inner = inner_width(net, width);
    let hidden = if net.one_in(4) {
        linear(net, h, inner, None)?
    } else {
        let [gate, up] = weights(net, [width, inner, 1, 1])?;
        let (gate, up) = (product(net, gate, h)?, product(net, up, h)?);
        gated(net, gate, up)?
    };
    linear(net, hidden, width, Some(x))
}

/// Several products of the same inputs, which a node between them may change, or which are transposed.
fn projections(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (ctx, width, mut h) = (net.ctx, x.shape()[0], normed(net, x)?);
    if net.one_in(4) {
        h = transpose(ctx, copy::cont(ctx, transpose(ctx, h)?)?)?;
    }
    let mut sum = x;
    for _ in 0..net.random.usize(2..5) {
        sum = linear(net, h, width, Some(sum))?;
        net.compute(sum)?;
        if net.one_in(4) {
            net.compute(unary::unary(ctx, h, UnaryOp::Tanh, Placement::InPlace)?)?;
        }
    }
    Ok(sum)
}

fn attend(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (ctx, [width, tokens, ..], h) = (net.ctx, x.shape(), normed(net, x)?);
    let (heads, past) = (width / HEAD, net.pick(&[0, 3, 40, 100, 270]));
    let (kv_heads, keys) = (net.pick(&[1, heads]), past + tokens);
    let positions = net.given(Type::I32, [tokens, 1, 1, 1], |token| (past + token) as f32)?;
    let (mode, rotates) = (net.pick(&[0, 2]), net.one_in(5));
    let mut qkv = [x; 3];
    for (index, heads) in [heads, kv_heads, kv_heads].into_iter().enumerate() {
        let mut y = reshape(ctx, linear(net, h, HEAD * heads, None)?, [HEAD, heads, tokens, 1])?;
        if index < 2 {
            y = rope(ctx, y, positions, None, Rope::plain(HEAD as i32, mode), Placement::New)?;
            y = if rotates { rotated(net, y)? } else { y };
        }
        qkv[index] = y;
        net.compute(y)?;
    }
    let q = permute(ctx, qkv[0], [0, 2, 1, 3])?;
    let is_flash = net.one_in(2);
    let types = [Type::F16, Type::BF16, Type::F32, Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q5_0];
    let dtype = net.pick(&types[..if is_flash { 7 } else { 4 }]);
    let (k, v) = (cached(net, qkv[1], dtype, positions, past)?, cached(net, qkv[2], dtype, positions, past)?);
    let hides = |index: usize| if index % keys > past + index / keys { f32::NEG_INFINITY } else { 0.0 };
    let (mask, scale) = (net.given(if is_flash { Type::F16 } else { Type::F32 }, [keys, tokens, 1, 1], hides)?, 0.02);
    let mixed = if is_flash {
        let params = attention::Params { scale, max_bias: 0.0, softcap: 0.0 };
        let mixed = attention::flash_attn_ext(ctx, [q, k, v], Some(mask), None, params)?;
        if net.one_in(4) {
            // One row for all queries, as lazy tensors pass a mask of padding. The constructor would write it out.
            mixed.set_src(attention::MASK, Some(view(ctx, mask, mask.shape(), &[0], 0)?));
        }
        mixed
    } else {
        let scores = net.tempting(mul_mat(ctx, k, q)?);
        let shares = match net.one_in(3) {
            true => softmax::soft_max(ctx, binary::add(ctx, scores, mask, Placement::New)?, Placement::New)?,
            false => softmax::soft_max_ext(ctx, scores, Some(mask), scale, 0.0, Placement::New)?,
        };
        copy::cont(ctx, permute(ctx, mul_mat(ctx, copy::cont(ctx, transpose(ctx, v)?)?, shares)?, [0, 2, 1, 3])?)?
    };
    linear(net, reshape(ctx, mixed, [width, tokens, 1, 1])?, width, Some(x))
}

fn rotated(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let sign = |index: usize| if ((index / HEAD) & (index % HEAD)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    let matrix = net.given(Type::F32, [HEAD, HEAD, 1, 1], |index| sign(index) / (HEAD as f32).sqrt())?;
    mul_mat(net.ctx, matrix, x).and_then(|y| set_hint(y, Hint::Src0IsHadamard).map(|()| y))
}

/// Writes `new` into a cache, and gives all its rows as `[head, keys, heads]`.
fn cached(net: &mut Network, new: TensorRef, dtype: Type, positions: TensorRef, past: usize) -> Result<TensorRef> {
    let (ctx, [_, heads, tokens, _]) = (net.ctx, new.shape());
    let (rows, cache) = (
        reshape(ctx, new, [HEAD * heads, tokens, 1, 1])?,
        net.leaf(Home::Cache, dtype, [HEAD * heads, past + tokens + 5, 1, 1])?,
    );
    let pitch = cache.strides()[1];
    let write = match net.one_in(2) {
        true => index::set_rows(ctx, cache, rows, positions)?,
        false => copy::cpy(ctx, rows, view(ctx, cache, rows.shape(), &[pitch], past * pitch)?)?,
    };
    net.compute(write)?;
    view(ctx, cache, [HEAD, past + tokens, heads, 1], &[pitch, dtype.row_bytes(HEAD)], 0)
}

fn experts(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (ctx, [width, tokens, ..], h) = (net.ctx, x.shape(), normed(net, x)?);
    let (count, used, inner) = (8, net.random.usize(1..3), net.pick(&[32, 64, width]));
    let votes = softmax::soft_max(ctx, linear(net, h, count, None)?, Placement::New)?;
    let mut random = net.random.fork();
    let ids = match net.random.usize(..3) {
        0 => sort::top_k(ctx, votes, used as i32)?,
        1 => sort::argsort_top_k(ctx, votes, used as i32)?,
        _ => net.given(Type::I32, [used, tokens, 1, 1], |_| random.i32(-1..count as i32) as f32)?,
    };
    let shares =
        reshape(ctx, view(ctx, votes, [used, tokens, 1, 1], &votes.strides()[1..2], 0)?, [1, used, tokens, 1])?;
    if net.one_in(2) {
        net.compute(shares)?;
    }
    let (h, [gate, up], [down]) = (
        reshape(ctx, h, [width, 1, tokens, 1])?,
        weights(net, [width, inner, count, 1])?,
        weights(net, [inner, width, count, 1])?,
    );
    let hidden = gated(net, mul_mat_id(ctx, gate, h, ids)?, mul_mat_id(ctx, up, h, ids)?)?;
    let y = binary::mul(ctx, net.tempting(mul_mat_id(ctx, down, hidden, ids)?), shares, Placement::New)?;
    let y = net.tail(y, [width, 1, 1, 1], None)?;
    (0..used).try_fold(x, |sum, slot| {
        binary::add(ctx, sum, view(ctx, y, x.shape(), &y.strides()[2..3], slot * y.strides()[1])?, Placement::New)
    })
}
