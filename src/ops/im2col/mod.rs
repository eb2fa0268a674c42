//! Unfolding images into patches, and folding patches back. Of a kernel, these ops use only the shape.

pub(super) mod patches;
pub(super) mod slabs;

use bytemuck::{Pod, Zeroable};

use self::patches::{is_too_large_to_convert, pieces, with_shape};
use self::slabs::{Batch, SLAB, is_plain};
use super::sliding::{Slide, Window, positive, word};
use super::view::reshape;
use super::{Backward, Node, OpDef, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Source, View, ViewMut};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const IM2COL: OpDef = OpDef::new(c"IM2COL", c"im2col(x)").run(run).grad(grad).constant_in(0);
pub const IM2COL_BACK: OpDef =
    OpDef::new(c"IM2COL_BACK", c"im2col_back(x)").run(run_back).grad(back_grad).constant_in(1);
pub const IM2COL_3D: OpDef = OpDef::new(c"IM2COL_3D", c"im2col_3d(x)").run(run_3d).grad(grad_3d).constant_in(0);
pub const COL2IM_1D: OpDef = OpDef::new(c"COL2IM_1D", c"col2im_1d(x)").run(run_col2im).grad(col2im_grad);

/// How a kernel slides over one or two dimensions.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Unfolding {
    steps: [[i32; 2]; 3],
    is_2d: i32,
}

impl Unfolding {
    /// Unless `is_2d`, the second step is stored but not used.
    pub fn new(steps: [Slide; 2], is_2d: bool) -> Self {
        Self { steps: Slide::pack(steps), is_2d: is_2d.into() }
    }

    pub fn along(step: Slide) -> Self {
        Self::new([step, Slide::new(0, 0, 0)], false)
    }

    fn dims(self) -> usize {
        if self.is_2d == 1 { 2 } else { 1 }
    }

    fn window(self, images: Shape, kernel: Shape, patches: Shape) -> Result<Window> {
        Window::new(&Slide::unpack(self.steps)[..self.dims()], &images, &kernel, &patches[1..])
    }

    fn patches_shape(self, images: Shape, kernel: TensorRef) -> Result<Shape> {
        let (dims, taps) = (self.dims(), kernel.shape());
        ensure!(dims == 2 || images[3] == 1, "a batch of signals has three dimensions, not the shape {images:?}");
        let mut shape = [taps[..dims].iter().product::<usize>().saturating_mul(images[dims]), 1, 1, 1];
        shape[1..=dims].copy_from_slice(&places(&Slide::unpack(self.steps)[..dims], kernel, images)?[..dims]);
        shape[dims + 1] = images[dims + 1];
        Ok(shape)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params3d {
    steps: [[i32; 3]; 3],
    channels: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Col2imParams {
    stride: i32,
    channels: i32,
    pad: i32,
}

/// The shape of `images`, with the places of `kernel` along each dimension that has a step.
pub(super) fn places(steps: &[Slide], kernel: TensorRef, images: Shape) -> Result<Shape> {
    places_by(Slide::places, steps, kernel, images)
}

pub(super) fn places_by(
    count: fn(Slide, usize, usize) -> Result<usize>,
    steps: &[Slide],
    kernel: TensorRef,
    images: Shape,
) -> Result<Shape> {
    let mut shape = images;
    for (dim, step) in steps.iter().enumerate() {
        shape[dim] = count(*step, images[dim], kernel.shape()[dim])
            .map_err(|error| error.context(format_args!("the kernel {kernel} along dimension {dim} of {images:?}")))?;
    }
    Ok(shape)
}

pub(super) fn check_channels(kernel: TensorRef, kernel_dim: usize, images: TensorRef, dim: usize) -> Result<()> {
    let (takes, has) = (kernel.shape()[kernel_dim], images.shape()[dim]);
    ensure!(
        takes == has,
        "the kernel {kernel} takes {takes} channels (its dimension {kernel_dim}), but {images} has {has} (dimension {dim})"
    );
    Ok(())
}

/// How many times the last dimension of `tensor` holds `channels`.
pub(super) fn groups_of(tensor: TensorRef, channels: usize) -> Result<usize> {
    let len = tensor.shape()[3];
    ensure!(
        len.is_multiple_of(channels),
        "the last dimension of {tensor} must be a multiple of the {channels} channels"
    );
    Ok(len / channels)
}

fn check_types(images: TensorRef, dtype: Type) -> Result<()> {
    ensure!(dtype.is_float(), "the patches must be f32, f16 or bf16, not {dtype}");
    legal::float(images).map(drop)
}

pub fn im2col(ctx: &Context, kernel: TensorRef, images: TensorRef, how: Unfolding, dtype: Type) -> Result<TensorRef> {
    check_types(images, dtype)?;
    check_channels(kernel, how.dims(), images, how.dims())?;
    let shape = how.patches_shape(images.shape(), kernel)?;
    Ok(node(ctx, Op::Im2col, dtype, shape, [kernel, images])?.with_params(how))
}

/// Sums `patches` into images of `shape`.
pub fn im2col_back(
    ctx: &Context,
    patches: TensorRef,
    kernel: TensorRef,
    shape: Shape,
    how: Unfolding,
) -> Result<TensorRef> {
    let expected = how.patches_shape(shape, kernel)?;
    ensure!(
        legal::float(patches)?.shape() == expected,
        "the kernel {kernel} unfolds {shape:?} into {expected:?}, but the patches are {patches}"
    );
    Ok(node(ctx, Op::Im2colBack, Type::F32, shape, [patches, kernel])?.with_params(how))
}

pub fn im2col_3d(
    ctx: &Context,
    kernel: TensorRef,
    volumes: TensorRef,
    channels: i64,
    steps: [Slide; 3],
    dtype: Type,
) -> Result<TensorRef> {
    check_types(volumes, dtype)?;
    let channels = positive(channels, "number of channels")?;
    // Planes that do not make up a whole volume are left out, as in ggml 1.0.
    let (count, [width, height, depth, _]) = (volumes.shape()[3] / channels, places(&steps, kernel, volumes.shape())?);
    let taps: usize = kernel.shape()[..3].iter().product();
    let shape = [taps.saturating_mul(channels), width, height, depth.saturating_mul(count)];
    let params = Params3d { steps: Slide::pack(steps), channels: word(channels)? };
    Ok(node(ctx, Op::Im2col3d, dtype, shape, [kernel, volumes])?.with_params(params))
}

/// The adjoint of [`im2col_3d`], as a fold along the first two dimensions and then one along the third.
pub(super) fn im2col_3d_back(
    ctx: &Context,
    patches: TensorRef,
    kernel: TensorRef,
    shape: Shape,
    [x, y, z]: [Slide; 3],
) -> Result<TensorRef> {
    ensure!(!kernel.is_empty() && !patches.is_empty(), Unsupported: "{kernel} or {patches} is empty, which has no gradient");
    let ([patch_len, _, _, slabs], [taps_x, taps_y, taps_z, _]) = (patches.shape(), kernel.shape());
    let ([width, height, depth, planes], channels) = (shape, patch_len / (taps_x * taps_y * taps_z));
    let (area, count) = (width * height, planes / channels);
    let slices =
        im2col_back(ctx, patches, kernel, [width, height, taps_z * channels, slabs], Unfolding::new([x, y], true))?;
    // Each whole slice is now one row of a window that moves only in depth.
    let window = reshape(ctx, slices, [area, taps_z, channels, slabs])?;
    let stacks = reshape(ctx, slices, [area * taps_z * channels, 1, slabs / count, count])?;
    let volumes =
        im2col_back(ctx, stacks, window, [area, depth, channels, count], Unfolding::new([Slide::UNIT, z], true))?;
    reshape(ctx, volumes, shape)
}

pub fn col2im_1d(ctx: &Context, a: TensorRef, stride: i32, channels: i32, pad: i32) -> Result<TensorRef> {
    let ([patch_len, places, n2, n3], count) = (legal::float(a)?.shape(), positive(channels, "number of channels")?);
    ensure!(n2 == 1 && n3 == 1, "{a} must be a matrix");
    ensure!(patch_len.is_multiple_of(count), "the rows of {a} do not divide into {count} channels");
    ensure!(pad >= 0, "the padding cannot be negative, as {pad} is");
    let len = Slide::new(stride, pad, 1).covered(places, patch_len / count).map_err(|error| error.context(a))?;
    let source = legal::contiguous(ctx, a)?;
    Ok(node(ctx, Op::Col2im1d, a.dtype(), [len, count, 1, 1], [source])?.with_params(Col2imParams {
        stride,
        channels,
        pad,
    }))
}

fn unfold_all(exec: &Exec, window: &Window, batch: Batch, target: ViewMut) -> Result<()> {
    let shape = [target.shape()[0], window.places(), batch.count, 1];
    patches::write_as(exec, target, shape, |mut target| {
        batch.for_slabs(exec, window, is_plain(batch.source.raw()), |slab| {
            let target = target.by_ref().narrowed(1, slab.places).narrowed(2, slab.images);
            patches::unfold(exec, &slab.window, &exec.read::<f32>(slab.source)?, 0, target)
        })
    })
}

fn fold_all(exec: &Exec, window: &Window, source: Source, target: ViewMut) -> Result<()> {
    let shape = [source.shape()[0], window.places(), source.layout().rows() / window.places().max(1), 1];
    ensure!(
        shape.iter().product::<usize>() == source.layout().elements(),
        "{} are not the patches of {} places",
        source.layout(),
        window.places()
    );
    if source.reshaped(shape).is_none() && is_too_large_to_convert(source.layout()) {
        return fold_lines(exec, window, exec.input(source)?.view(), target);
    }
    with_shape(exec, source, shape, |source| {
        exec.write(target, |images: &mut [f32]| {
            images.fill(0.0);
            patches::fold(exec, window, source, 0, images)
        })
    })
}

/// Folds one line of places at a time, for patches whose lines are not evenly spaced.
fn fold_lines(exec: &Exec, window: &Window, source: View, target: ViewMut) -> Result<()> {
    let [_, width, n2, n3] = source.shape();
    exec.write(target, |images: &mut [f32]| {
        let image_len = images.len() / (width * n2 * n3 / window.places());
        images.fill(0.0);
        (0..n2 * n3).try_for_each(|line| {
            let (i2, i3, first) = (line % n2, line / n2, line * width);
            let image = &mut images[first / window.places() * image_len..][..image_len];
            let line = source.narrowed(2, i2..i2 + 1).narrowed(3, i3..i3 + 1);
            patches::fold(exec, window, line, first % window.places(), image)
        })
    })
}

/// The window of an `IM2COL` or `IM2COL_3D` node.
pub(super) fn window_of(node: TensorRef) -> Result<Window> {
    let (taps, images) = (node.operand(0)?.shape(), node.operand(1)?.checked()?.shape());
    if node.op() == Op::Im2col {
        return node.params::<Unfolding>().window(images, taps, node.shape());
    }
    let (Params3d { steps, channels }, [_, width, height, slabs]) = (node.params(), node.shape());
    let count = images[3] / positive(channels, "number of channels")?;
    Window::new(&Slide::unpack(steps), &images, &taps, &[width, height, slabs / count.max(1)])
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (images, dim) = (node.src(1)?, node.params::<Unfolding>().dims() + 1);
    unfold_all(
        exec,
        &window_of(node.tensor())?,
        Batch { source: images, dim, count: images.shape()[dim], staged: 0 },
        dst,
    )
}

fn run_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (how, patches): (Unfolding, _) = (node.params(), node.src(0)?);
    let window = how.window(dst.shape(), node.tensor().operand(1)?.shape(), patches.shape())?;
    fold_all(exec, &window, patches, dst)
}

fn run_3d(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (volumes, window) = (node.src(1)?, window_of(node.tensor())?);
    let channels = positive(node.params::<Params3d>().channels, "number of channels")?;
    let count = volumes.shape()[3] / channels;
    unfold_all(exec, &window, Batch { source: volumes.narrowed(3, 0..count * channels), dim: 3, count, staged: 0 }, dst)
}

fn run_col2im(node: &Node, mut dst: ViewMut, exec: &Exec) -> Result<()> {
    let (Col2imParams { stride, channels, pad }, patches) = (node.params(), node.src(0)?);
    let taps = patches.shape()[0] / positive(channels, "number of channels")?;
    let window = Window::new(&[Slide::new(stride, pad, 1)], &dst.shape(), &[taps], &patches.shape()[1..])?;
    if is_plain(dst.raw()) || !is_too_large_to_convert(dst.layout()) || dst.shape()[1] * taps != patches.shape()[0] {
        return fold_all(exec, &window, patches, dst);
    }
    // The sums are made in F32, so a large result of another type takes a few channels at a time.
    let patches = exec.input(patches)?;
    pieces(dst.shape()[1], (SLAB / window.elements().max(1)).max(1)).try_for_each(|some| {
        let rows = patches.view().narrowed(0, some.start * taps..some.end * taps);
        fold_all(exec, &window, rows.into(), dst.by_ref().narrowed(1, some))
    })
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(1, |images| im2col_back(ctx, grad, node.operand(0)?, images.shape(), node.params()))
}

fn back_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node: folded, .. } = *step;
    // The kernel of a fold need not have the images' channels, which `im2col` would insist on.
    step.source(0, |patches| {
        let unfolded = node(ctx, Op::Im2col, Type::F32, patches.shape(), [folded.operand(1)?, grad])?;
        Ok(unfolded.with_params(folded.params::<Unfolding>()))
    })
}

fn grad_3d(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let steps = Slide::unpack(node.params::<Params3d>().steps);
    step.source(1, |volumes| im2col_3d_back(ctx, grad, node.operand(0)?, volumes.shape(), steps))
}

fn col2im_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (Col2imParams { stride, pad, .. }, channels) = (node.params(), node.shape()[1]);
    step.source(0, |patches| {
        let kernel = reshape(ctx, patches, [patches.shape()[0] / channels, channels, patches.shape()[1], 1])?;
        im2col(ctx, kernel, grad, Unfolding::along(Slide::new(stride, pad, 1)), Type::F32)
    })
}
