//! Convolutions in one node. The reference code, which also serves very large windows, unfolds a block of patches at a
//! time and multiplies it by the kernel.

use bytemuck::{Pod, Zeroable};

use super::whole::with_filters;
use super::{Blocks, plain, repeated};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::conv::{self, Images};
use crate::kernel::matmul::multiply;
use crate::kernel::{Epilogue, Exec, Scratch, View, ViewMut};
use crate::ops::im2col::patches::{unfold, write_as};
use crate::ops::im2col::slabs::{Batch, Slab, is_plain};
use crate::ops::im2col::{Unfolding, check_channels, im2col, im2col_3d, im2col_3d_back, im2col_back, places_by};
use crate::ops::matmul::{mul_mat, out_prod};
use crate::ops::sliding::{Slide, Window, positive};
use crate::ops::view::{permute, reshape, transpose};
use crate::ops::{Backward, Node, OpDef, legal, node};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const CONV_2D: OpDef = OpDef::new(c"CONV_2D", c"conv_2d(x)").run(run).grad(grad_2d);
pub const CONV_3D: OpDef = OpDef::new(c"CONV_3D", c"conv_3d(x)").run(run).grad(grad_3d);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params3d {
    steps: [[i32; 3]; 3],
    channels: i32,
    count: i32,
    filters: i32,
}

pub fn conv_2d_direct(ctx: &Context, kernel: TensorRef, images: TensorRef, steps: [Slide; 2]) -> Result<TensorRef> {
    check_channels(legal::float(kernel)?, 2, legal::float(images)?, 2)?;
    let [width, height, _, count] = places_by(Slide::places_of_any, &steps, kernel, images.shape())?;
    let shape = [width, height, kernel.shape()[3], count];
    Ok(node(ctx, Op::Conv2d, images.dtype(), shape, [kernel, images])?.with_params(Slide::pack(steps)))
}

pub fn conv_3d_direct(
    ctx: &Context,
    kernel: TensorRef,
    volumes: TensorRef,
    steps: [Slide; 3],
    channels: i32,
    count: i32,
    filters: i32,
) -> Result<TensorRef> {
    positive(channels, "number of channels")?;
    for (tensor, groups, what) in [(kernel, filters, "output channels"), (volumes, count, "volumes")] {
        ensure!(
            legal::float(tensor)?.shape()[3] as i64 == i64::from(channels) * i64::from(groups),
            "the last dimension of {tensor} must hold {channels} channels for each of {groups} {what}"
        );
    }
    let [width, height, depth, _] = places_by(Slide::places_of_any, &steps, kernel, volumes.shape())?;
    let shape = [width, height, depth, filters as usize * count as usize];
    let params = Params3d { steps: Slide::pack(steps), channels, count, filters };
    Ok(node(ctx, Op::Conv3d, Type::F32, shape, [kernel, volumes])?.with_params(params))
}

/// The window of a node of either op, and the channels of its images.
pub(super) fn window_of(node: TensorRef) -> Result<(Window, usize)> {
    let (taps, images) = (node.operand(0)?.checked()?.shape(), node.operand(1)?.checked()?.shape());
    if node.op() == Op::Conv2d {
        return Ok((Window::new(&Slide::unpack::<2>(node.params()), &images, &taps, &node.shape())?, images[2]));
    }
    let Params3d { steps, channels, .. } = node.params();
    Ok((Window::new(&Slide::unpack(steps), &images, &taps, &node.shape())?, positive(channels, "number of channels")?))
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (kernel, images) = (node.src(0)?, node.src(1)?);
    let [kernel_len, images_len] = [kernel, images].map(|view| view.layout().elements());
    if kernel_len == 0 || images_len == 0 {
        return exec.map_elements(dst, [], 1, |[], sums| sums.fill(0.0));
    }
    let (window, channels) = window_of(node.tensor())?;
    let patch_len = window.taps() * channels;
    ensure!(kernel_len.is_multiple_of(patch_len), "the kernel does not hold whole filters of {channels} channels");
    let (filters, count) = (kernel_len / patch_len, images_len / (window.elements() * channels));
    ensure!(images_len == count * channels * window.elements(), "the images do not each have {channels} channels");
    let convolve = if conv::takes(&window) && !exec.is_reference() { convolve_slab } else { unfold_slab };
    with_filters(exec, kernel, filters, |kernel| {
        write_as(exec, dst, [window.places(), filters, count, 1], |mut output| {
            let staged = if conv::writes(output.raw()) { 0 } else { filters };
            Batch { source: images, dim: 3, count, staged }.for_slabs(
                exec,
                &window,
                is_plain(images.raw()) && staged == 0,
                |slab| convolve(exec, slab, kernel, output.by_ref()),
            )
        })
    })
}

/// [`unfold_slab`] on the tuned engines.
fn convolve_slab(exec: &Exec, slab: Slab, kernel: View, output: ViewMut) -> Result<()> {
    // A slab that lies wholly on the padding has no elements.
    if !conv::takes(&slab.window) {
        return unfold_slab(exec, slab, kernel, output);
    }
    let images = Images { window: &slab.window, planes: &exec.read::<f32>(slab.source)?, rounds: false };
    let output = output.narrowed(0, slab.places).narrowed(2, slab.images);
    let (shape, epilogue) = (output.shape(), &Epilogue::default());
    match conv::writes(output.raw()) {
        true => conv::convolve(exec, images, kernel, output, epilogue),
        false => exec.write(output, |sums: &mut [f32]| {
            conv::convolve(exec, images, kernel, ViewMut::over(sums, shape), epilogue)
        }),
    }
}

/// `kernel` is `[patch, filters]`, and `output` is `[places, filters, images]` for the whole batch.
fn unfold_slab(exec: &Exec, slab: Slab, kernel: View, output: ViewMut) -> Result<()> {
    let (window, count, patch_len) = (&slab.window, slab.images.len(), kernel.shape()[0]);
    let (images, mut output) =
        (exec.read::<f32>(slab.source)?, output.narrowed(0, slab.places).narrowed(2, slab.images));
    let (blocks, image_len) =
        (Blocks::new(patch_len, window.places(), count), patch_len / window.taps() * window.elements());
    let mut room = Scratch::<f32>::new(patch_len * blocks.patches())?;
    blocks.cover(window.places(), count).try_for_each(|(places, some)| {
        let shape = [patch_len, places.len(), some.len(), 1];
        let mut patches = ViewMut::over(&mut room[..patch_len * places.len() * some.len()], shape);
        unfold(exec, window, &images[some.start * image_len..some.end * image_len], places.start, patches.by_ref())?;
        multiply(
            exec,
            patches.as_view(),
            repeated(kernel, some.len())?,
            output.by_ref().narrowed(0, places).narrowed(2, some),
        )
    })
}

/// Feature maps that read as `[places, channels, images]`, as a matrix with one row for each place of each image.
pub(super) fn channels_first(ctx: &Context, maps: TensorRef, places: usize, channels: usize) -> Result<TensorRef> {
    let count = maps.elements() / (places * channels).max(1);
    let rows = plain(ctx, permute(ctx, reshape(ctx, maps, [places, channels, count, 1])?, [1, 0, 2, 3])?)?;
    reshape(ctx, rows, [channels, places * count, 1, 1])
}

/// Patches of `shape`, each the sum of the kernel's filters weighted by one of the rows of [`channels_first`].
pub(super) fn mix_filters(ctx: &Context, kernel: TensorRef, weights: TensorRef, shape: Shape) -> Result<TensorRef> {
    let filters = reshape(ctx, kernel, [shape[0], weights.shape()[0], 1, 1])?;
    reshape(ctx, mul_mat(ctx, plain(ctx, transpose(ctx, filters)?)?, weights)?, shape)
}

/// Filters in the shape of `kernel`, each the sum of all patches weighted by one channel of [`channels_first`].
pub(super) fn mix_patches(
    ctx: &Context,
    patches: TensorRef,
    weights: TensorRef,
    kernel: TensorRef,
) -> Result<TensorRef> {
    let patches = reshape(ctx, patches, [patches.shape()[0], weights.shape()[1], 1, 1])?;
    reshape(ctx, out_prod(ctx, patches, weights)?, kernel.shape())
}

fn grad_2d(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (kernel, images, how) =
        (node.operand(0)?, node.operand(1)?, Unfolding::new(Slide::unpack(node.params()), true));
    let [width, height, filters, count] = node.shape();
    let weights = channels_first(ctx, grad, width * height, filters)?;
    step.source(0, |_| mix_patches(ctx, im2col(ctx, kernel, images, how, Type::F32)?, weights, kernel))?;
    step.source(1, |_| {
        let patches = mix_filters(ctx, kernel, weights, [kernel.shape()[..3].iter().product(), width, height, count])?;
        im2col_back(ctx, patches, kernel, images.shape(), how)
    })
}

fn grad_3d(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let Params3d { steps, channels, count, filters } = node.params();
    let (kernel, volumes, steps) = (node.operand(0)?, node.operand(1)?, Slide::unpack(steps));
    let ([width, height, depth, _], filters) = (node.shape(), positive(filters, "number of output channels")?);
    let weights = channels_first(ctx, grad, width * height * depth, filters)?;
    step.source(0, |_| {
        mix_patches(ctx, im2col_3d(ctx, kernel, volumes, channels.into(), steps, Type::F32)?, weights, kernel)
    })?;
    step.source(1, |_| {
        let shape = [kernel.elements() / filters, width, height, depth * positive(count, "number of volumes")?];
        im2col_3d_back(ctx, mix_filters(ctx, kernel, weights, shape)?, kernel, volumes.shape(), steps)
    })
}
