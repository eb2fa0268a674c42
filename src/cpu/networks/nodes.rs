//! Arbitrary nodes that keep the shape of a matrix, with every op that may work in place or in a chain.

use super::network::Network;
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::delta_net::gated_delta_net;
use crate::ops::glu::{Glu, glu};
use crate::ops::pool::{Pooling, pool_1d};
use crate::ops::rope::{Rope, rope, rope_back};
use crate::ops::sort::SortOrder;
use crate::ops::view::{reshape, view};
use crate::ops::{Placement, assign, binary, copy, generate, norm, pad, reduce, softmax, sort, unary};
use crate::tensor::{GluOp, TensorRef, UnaryOp};

/// Large enough for chains.
pub fn draw(net: &mut Network) -> Result<TensorRef> {
    let shape = net.pick(&[[192, 176, 1, 1], [64, 600, 1, 1], [4096, 9, 1, 1]]);
    let x = net.input(shape)?;
    let x = some(net, x)?;
    some(net, x)
}

pub fn some(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let mut tensors = vec![x];
    for _ in 0..net.random.usize(3..9) {
        let (earlier, last) = (net.pick(&tensors), tensors[tensors.len() - 1]);
        let next = one(net, last, earlier)?;
        net.compute(next)?;
        tensors.push(next);
    }
    Ok(tensors[tensors.len() - 1])
}

/// The values stay finite.
fn one(net: &mut Network, x: TensorRef, earlier: TensorRef) -> Result<TensorRef> {
    let (ctx, [len, rows, ..], at) = (net.ctx, x.shape(), net.placement());
    let bounded = |x: TensorRef| unary::unary(ctx, x, UnaryOp::Tanh, Placement::New);
    let positive = |x: TensorRef| unary::scale_bias(ctx, bounded(x)?, 1.0, 2.0, Placement::New);
    let some_rows =
        |first: usize, count: usize| view(ctx, x, [len, count, 1, 1], &x.strides()[1..2], first * x.strides()[1]);
    let beside = |net: &mut Network, result: TensorRef| net.give(result).map(|()| x);
    match net.random.usize(..34) {
        0 => binary::add(ctx, x, earlier, at),
        1 => binary::sub(ctx, x, reduce::mean(ctx, earlier)?, at),
        2 => binary::mul(ctx, x, net.parameter([len, 1, 1, 1])?, at),
        3 => binary::div(ctx, x, positive(earlier)?, at),
        4 => unary::sqr(ctx, bounded(x)?, at),
        5 => unary::sqrt(ctx, positive(x)?, at),
        6 => unary::log(ctx, positive(x)?, at),
        7 => unary::cos(ctx, unary::sin(ctx, x, at)?, at),
        8 => unary::clamp(ctx, unary::leaky_relu(ctx, x, 0.1, at)?, -1.0, 2.0, at),
        9 => unary::unary(ctx, x, net.pick(&[UnaryOp::Gelu, UnaryOp::Sgn, UnaryOp::Floor, UnaryOp::Neg]), at),
        10 => unary::silu_back(ctx, x, earlier),
        11 => unary::sigmoid_back(ctx, x, bounded(earlier)?),
        12 => norm::norm(ctx, x, 1e-2, at),
        13 => norm::rms_norm(ctx, x, 1e-5, at),
        14 => norm::l2_norm(ctx, x, 1e-5, at),
        15 => norm::rms_norm_back(ctx, x, earlier, 0.1),
        16 => softmax::soft_max(ctx, x, at),
        17 => softmax::soft_max_ext_back(ctx, x, softmax::soft_max(ctx, earlier, Placement::New)?, 1.0, 0.0, at),
        18 => glu(ctx, x, Some(generate::fill(ctx, bounded(x)?, 2.0, at)?), Glu::new(GluOp::Swiglu, false)),
        19 => bounded(reduce::cumsum(ctx, x)?),
        20 => beside(net, reduce::sum_rows(ctx, bounded(x)?)?),
        21 => beside(net, sort::argsort(ctx, bounded(x)?, SortOrder::Asc)?),
        22 => beside(net, sort::top_k(ctx, bounded(x)?, 3)?),
        23 => pool_1d(ctx, pad::pad_reflect_1d(ctx, x, 1, 1)?, Pooling::Avg, 3, 1, 0),
        24 => {
            let heads = bounded(reshape(ctx, x, [len, 1, rows, 1])?)?;
            let (positions, settings) = (net.given(Type::I32, [rows, 1, 1, 1], |row| row as f32)?, Rope::plain(16, 0));
            let turned = if net.one_in(2) {
                rope(ctx, heads, positions, None, settings, at)
            } else {
                rope_back(ctx, heads, positions, None, settings)
            };
            reshape(ctx, turned?, x.shape())
        }
        25 => recurrence(net, bounded(x)?),
        26 => {
            let (table, ids) =
                (net.input([len, 3, 1, 1])?, net.given(Type::I32, [rows, 1, 1, 1], |row| (row % 3) as f32)?);
            binary::add_id(ctx, x, table, ids)
        }
        27 => {
            let halves = copy::cast(ctx, bounded(x)?, net.pick(&[Type::F16, Type::BF16]))?;
            copy::cast(ctx, binary::mul(ctx, halves, net.parameter([len, 1, 1, 1])?, at)?, Type::F32)
        }
        28 => reshape(ctx, bounded(reshape(ctx, x, [len / 2, 2 * rows, 1, 1])?)?, x.shape()),
        29 => assign::acc(ctx, x, net.input([len / 2, rows, 1, 1])?, &x.strides()[1..], 8, at),
        // These read rows that belong to other slabs, or that they write themselves.
        30 => binary::add(ctx, x, some_rows(rows - 1, 1)?, at),
        31 if rows > 1 => net.compute(copy::cpy(ctx, some_rows(0, rows - 1)?, some_rows(1, rows - 1)?)?).map(|()| x),
        32 if rows > 1 => {
            let sums = binary::add(ctx, some_rows(1, rows - 1)?, some_rows(0, rows - 1)?, Placement::InPlace)?;
            net.compute(sums).map(|()| x)
        }
        _ => unary::scale(ctx, x, 0.5, at),
    }
}

/// A delta network over the rows. Its first state is an intermediate, whose memory the allocator may use again.
fn recurrence(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    const HEAD: usize = 16;
    let (ctx, [len, tokens, ..], new) = (net.ctx, x.shape(), Placement::New);
    let values = reshape(ctx, x, [HEAD, len / HEAD, tokens, 1])?;
    let keys = norm::l2_norm(ctx, values, 1e-2, new)?;
    let beta = unary::unary(ctx, reduce::mean(ctx, values)?, UnaryOp::Sigmoid, new)?;
    let gate = unary::scale(ctx, beta, -1.0, new)?;
    let state = unary::scale(ctx, net.input([HEAD, HEAD, len / HEAD, 1])?, 0.5, new)?;
    let result = gated_delta_net(ctx, [values, keys, values, gate, beta, state], 1)?;
    copy::cont(ctx, view(ctx, result, x.shape(), &result.strides()[1..2], 0)?)
}
