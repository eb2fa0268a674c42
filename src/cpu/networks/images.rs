//! Networks over images. Fusing patches changes last bits, so nothing here jumps when its input moves a little.

use super::network::{Home, Network};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::im2col::{Unfolding, im2col};
use crate::ops::matmul::mul_mat;
use crate::ops::pool::{Pooling, pool_2d, pool_2d_back};
use crate::ops::sliding::Slide;
use crate::ops::view::{permute, reshape};
use crate::ops::{Placement, conv, copy, norm, unary};
use crate::tensor::{Shape, TensorRef};

pub fn draw(net: &mut Network) -> Result<TensorRef> {
    let [width, height] = net.pick(&[[7, 7], [9, 11], [16, 16], [14, 14], [33, 6], [20, 20]]);
    let shape = [width, height, net.pick(&[3, 8, 17, 32, 32]), net.pick(&[1, 1, 2])];
    let mut x = net.input(shape)?;
    if net.one_in(6) {
        let spike = net.random.usize(..x.elements());
        let spiked = net.given(Type::F32, shape, |index| if index == spike { 2e5 } else { (index as f32).sin() })?;
        let y = convolved(net, spiked, 32, 1, None)?;
        net.give(y)?;
    }
    for _ in 0..net.random.usize(2..5) {
        let blocks = [dense, dense, residual, depthwise, group_norm, pooled, other_ranks];
        let block = net.pick(&blocks);
        x = block(net, x)?;
    }
    Ok(x)
}

fn filters(net: &mut Network, shape: Shape) -> Result<TensorRef> {
    let (home, dtype) = (net.pick(&[Home::Weights, Home::Weights, Home::Allocator]), net.pick(&[Type::F32, Type::F16]));
    net.leaf(home, dtype, shape)
}

fn finished(net: &mut Network, y: TensorRef, residual: Option<TensorRef>) -> Result<TensorRef> {
    net.tail(y, [1, 1, y.shape()[2], 1], residual)
}

/// Keeps the values of a deep network within the range of F16.
fn damped(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    unary::scale(net.ctx, x, 0.2, Placement::New)
}

fn convolved(
    net: &mut Network,
    x: TensorRef,
    count: usize,
    stride: i32,
    residual: Option<TensorRef>,
) -> Result<TensorRef> {
    let (ctx, taps, x) = (net.ctx, net.pick(&[1, 3, 3]), damped(net, x)?);
    let (kernel, steps) =
        (filters(net, [taps, taps, x.shape()[2], count])?, [Slide::new(stride, taps as i32 / 2, 1); 2]);
    let y = match net.random.usize(..5) {
        0 | 1 => conv::conv_2d_direct(ctx, kernel, x, steps)?,
        2 | 3 => conv::conv_2d(ctx, kernel, x, steps)?,
        _ => {
            let patches = net.tempting(im2col(ctx, kernel, x, Unfolding::new(steps, true), Type::F32)?);
            let [len, width, height, images] = patches.shape();
            let rows = reshape(ctx, patches, [len, width * height * images, 1, 1])?;
            let sums = net.tempting(mul_mat(ctx, rows, reshape(ctx, kernel, [len, count, 1, 1])?)?);
            copy::cont(ctx, permute(ctx, reshape(ctx, sums, [width, height, images, count])?, [0, 1, 3, 2])?)?
        }
    };
    finished(net, y, residual)
}

fn dense(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (count, stride) = (net.pick(&[5, 16, 32, x.shape()[2]]), net.pick(&[1, 1, 2]));
    convolved(net, x, count, stride, None)
}

fn residual(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let y = convolved(net, x, x.shape()[2], 1, None)?;
    let y = if net.one_in(2) { group_norm(net, y)? } else { y };
    convolved(net, y, x.shape()[2], 1, Some(x))
}

fn depthwise(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (ctx, taps, stride) = (net.ctx, net.pick(&[3, 3, 5]), net.pick(&[1, 1, 2]));
    let (kernel, steps) = (filters(net, [taps, taps, 1, x.shape()[2]])?, [Slide::new(stride, taps as i32 / 2, 1); 2]);
    let y = match net.random.usize(..5) {
        0 | 1 => conv::conv_2d_dw_direct(ctx, kernel, x, steps)?,
        2 | 3 => conv::conv_2d_dw(ctx, kernel, x, steps)?,
        _ => {
            let channels_first = permute(ctx, copy::cont(ctx, permute(ctx, x, [1, 2, 0, 3])?)?, [2, 0, 1, 3])?;
            copy::cont(ctx, conv::conv_2d_dw_direct(ctx, kernel, channels_first, steps)?)?
        }
    };
    finished(net, y, Some(x))
}

fn group_norm(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    // A large epsilon, since a group may be nearly constant.
    let y = norm::group_norm(net.ctx, x, net.pick(&[1, 2, 3]), 0.1, net.placement())?;
    finished(net, y, Some(x))
}

fn pooled(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    if x.shape()[..2].iter().all(|&len| len > 1) && net.one_in(2) {
        // The maxima are those of an input, so that no rounding can move them.
        let (means, input) = (pool_2d(net.ctx, x, Pooling::Avg, [2; 2], [2; 2], [0.0; 2])?, net.input(x.shape())?);
        return pool_2d_back(net.ctx, means, input, Pooling::Max, [2; 2], [2; 2], [0.0; 2]);
    }
    pool_2d(net.ctx, x, net.pick(&[Pooling::Max, Pooling::Avg]), [3; 2], [net.pick(&[1, 2]); 2], [1.0; 2])
}

/// Takes the images for signals or for a volume.
fn other_ranks(net: &mut Network, x: TensorRef) -> Result<TensorRef> {
    let (ctx, shape @ [width, height, channels, images], step) = (net.ctx, x.shape(), Slide::new(1, 1, 1));
    let signals = reshape(ctx, damped(net, x)?, [width * height, channels, images, 1])?;
    let y = match net.random.usize(..3) {
        0 => conv::conv_1d(ctx, filters(net, [3, channels, channels, 1])?, signals, step)?,
        1 => conv::conv_1d_dw(ctx, filters(net, [3, 1, channels, 1])?, signals, step)?,
        _ => conv::conv_3d(ctx, filters(net, [3, 3, 3, 1])?, reshape(ctx, signals, shape)?, 1, [step; 3])?,
    };
    finished(net, reshape(ctx, y, shape)?, Some(x))
}
