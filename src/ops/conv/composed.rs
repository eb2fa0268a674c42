//! Convolutions that are several nodes: patches, a matrix product and a change of shape.
//!
//! ggml 1.0 unfolds into F16 even for an F32 kernel, which loses range and precision. Patches in F32 would not fit in
//! the arenas that clients size for it, so those calls become a direct convolution instead.

use super::{conv_2d_direct, conv_2d_dw_direct, conv_3d_direct, plain};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::copy::cont;
use crate::ops::im2col::{Unfolding, check_channels, groups_of, im2col, im2col_3d, places};
use crate::ops::legal;
use crate::ops::matmul::mul_mat;
use crate::ops::repeat::repeat;
use crate::ops::sliding::{Slide, positive, word};
use crate::ops::view::{permute, reshape};
use crate::tensor::{Context, TensorRef};

/// The type to unfold `images` into, or `None` where the convolution is to be direct.
fn patch_type(kernel: TensorRef, images: TensorRef) -> Option<Type> {
    match (kernel.dtype(), images.dtype()) {
        (Type::F32, Type::F32 | Type::BF16) => None,
        (Type::BF16, _) | (_, Type::BF16) => Some(Type::F32),
        _ => Some(Type::F16),
    }
}

/// `[places of all images, filters]`.
fn apply_filters(ctx: &Context, kernel: TensorRef, patches: TensorRef, filters: usize) -> Result<TensorRef> {
    let patch_len = patches.shape()[0];
    let patches = reshape(ctx, patches.inner(), [patch_len, patches.layout().rows(), 1, 1])?;
    Ok(mul_mat(ctx, patches, reshape(ctx, kernel, [patch_len, filters, 1, 1])?)?.inner())
}

fn check_signals(kernel: TensorRef, signals: TensorRef, step: Slide) -> Result<()> {
    ensure!(
        kernel.shape()[3] == 1 && signals.shape()[3] == 1,
        "the kernel {kernel} and the signals {signals} must have at most three dimensions"
    );
    places(&[step], kernel, signals.shape()).map(drop)
}

pub fn conv_1d(ctx: &Context, kernel: TensorRef, signals: TensorRef, step: Slide) -> Result<TensorRef> {
    check_signals(kernel, signals, step)?;
    check_channels(kernel, 1, signals, 1)?;
    let ([taps, channels, filters, _], [len, _, count, _]) = (kernel.shape(), signals.shape());
    let Some(dtype) = patch_type(kernel, signals) else {
        let kernel = reshape(ctx, plain(ctx, kernel)?, [taps, 1, channels, filters])?;
        let images = reshape(ctx, plain(ctx, signals)?, [len, 1, channels, count])?;
        let result = conv_2d_direct(ctx, kernel, images, [step, Slide::UNIT])?;
        return reshape(ctx, result, [result.shape()[0], filters, count, 1]);
    };
    let patches = im2col(ctx, kernel, signals, Unfolding::along(step), dtype)?;
    let products =
        reshape(ctx, apply_filters(ctx, kernel, patches, filters)?, [patches.shape()[1], count, filters, 1])?;
    cont(ctx, permute(ctx, products, [0, 2, 1, 3])?)
}

pub fn conv_2d(ctx: &Context, kernel: TensorRef, images: TensorRef, steps: [Slide; 2]) -> Result<TensorRef> {
    let Some(dtype) = patch_type(kernel, images) else {
        return conv_2d_direct(ctx, plain(ctx, kernel)?, legal::dtype(ctx, images, &[Type::F32])?, steps);
    };
    let patches = im2col(ctx, kernel, images, Unfolding::new(steps, true), dtype)?;
    let ([_, width, height, count], filters) = (patches.shape(), kernel.shape()[3]);
    let products = reshape(ctx, apply_filters(ctx, kernel, patches, filters)?, [width, height, count, filters])?;
    cont(ctx, permute(ctx, products, [0, 1, 3, 2])?)
}

pub fn conv_3d(
    ctx: &Context,
    kernel: TensorRef,
    volumes: TensorRef,
    channels: i64,
    steps: [Slide; 3],
) -> Result<TensorRef> {
    let each = positive(channels, "number of channels")?;
    let (filters, count) = (groups_of(kernel, each)?, groups_of(volumes, each)?);
    let Some(dtype) = patch_type(kernel, volumes) else {
        let (kernel, volumes) = (plain(ctx, kernel)?, legal::dtype(ctx, volumes, &[Type::F32])?);
        return conv_3d_direct(ctx, kernel, volumes, steps, word(each)?, word(count)?, word(filters)?);
    };
    let patches = im2col_3d(ctx, kernel, volumes, channels, steps, dtype)?;
    let [width, height, depth, _] = places(&steps, kernel, volumes.shape())?;
    let products =
        reshape(ctx, apply_filters(ctx, kernel, patches, filters)?, [width * height, depth, count, filters])?;
    reshape(ctx, cont(ctx, permute(ctx, products, [0, 1, 3, 2])?)?, [width, height, depth, filters * count])
}

/// `a`, which reads as `[len, channels, count]`, with each channel repeated to make `wanted` of them.
fn spread(ctx: &Context, a: TensorRef, [len, channels, count]: [usize; 3], wanted: usize) -> Result<TensorRef> {
    let a = plain(ctx, a)?;
    if channels == wanted {
        return Ok(a);
    }
    repeat(ctx, reshape(ctx, a, [len, 1, channels, count])?, [len, wanted / channels, channels, count])
}

/// The kernel may have several consecutive filters for each channel.
pub fn conv_1d_dw(ctx: &Context, kernel: TensorRef, signals: TensorRef, step: Slide) -> Result<TensorRef> {
    check_signals(kernel, signals, step)?;
    let ([taps, k1, filters, _], [len, channels, count, _]) = (kernel.shape(), signals.shape());
    ensure!(
        k1 == 1 && filters.is_multiple_of(channels),
        "a depthwise kernel for {signals} has the shape [taps, 1, {channels}], unlike {kernel}"
    );
    let result = match patch_type(kernel, signals).filter(|_| count == 1) {
        Some(dtype) => {
            let planes = reshape(ctx, signals, [len, 1, channels, 1])?;
            mul_mat(ctx, im2col(ctx, kernel, planes, Unfolding::along(step), dtype)?.inner(), kernel)?
        }
        None => {
            let kernel = reshape(ctx, plain(ctx, kernel)?, [taps, 1, 1, filters])?;
            let images =
                reshape(ctx, spread(ctx, signals, [len, channels, count], filters)?, [len, 1, filters, count])?;
            conv_2d_dw_direct(ctx, kernel, images, [step, Slide::UNIT])?
        }
    };
    reshape(ctx, result, [result.shape()[0], filters, count, 1])
}

/// Several consecutive channels may share a filter.
pub fn conv_2d_dw(ctx: &Context, kernel: TensorRef, images: TensorRef, steps: [Slide; 2]) -> Result<TensorRef> {
    let ([taps_x, taps_y, k2, k3], [width, height, channels, count]) = (kernel.shape(), images.shape());
    let (taps, filters, shape) = (taps_x * taps_y, k2 * k3, places(&steps, kernel, images.shape())?);
    ensure!(
        channels.is_multiple_of(filters),
        "a depthwise kernel for {images} has the shape [width, height, 1, {channels}], unlike {kernel}"
    );
    let Some(dtype) = patch_type(kernel, images) else {
        let kernel = reshape(ctx, spread(ctx, kernel, [taps, filters, 1], channels)?, [taps_x, taps_y, 1, channels])?;
        return conv_2d_dw_direct(ctx, kernel, plain(ctx, images)?, steps);
    };
    let kernel = reshape(ctx, kernel, [taps_x, taps_y, 1, filters])?;
    let planes = reshape(ctx, images, [width, height, 1, channels * count])?;
    let patches = im2col(ctx, kernel, planes, Unfolding::new(steps, true), dtype)?;
    let patches = reshape(ctx, patches.inner(), [taps, shape[0] * shape[1], channels, count])?;
    reshape(ctx, mul_mat(ctx, reshape(ctx, kernel, [taps, 1, filters, 1])?, patches)?, shape)
}
