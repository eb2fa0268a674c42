//! Transposed convolutions: each input place adds a mix of the kernel's filters to the window at that place.

use super::direct::{channels_first, conv_2d_direct, mix_filters, mix_patches};
use super::{Blocks, plain, repeated};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::matmul::multiply;
use crate::kernel::{Exec, Scratch, View, ViewMut};
use crate::ops::im2col::patches::{fold, is_too_large_to_convert, pieces, with_shape};
use crate::ops::im2col::{Unfolding, check_channels, im2col, im2col_back};
use crate::ops::sliding::{Slide, Window};
use crate::ops::view::reshape;
use crate::ops::{Backward, Node, OpDef, legal, node};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const CONV_TRANSPOSE_1D: OpDef = OpDef::new(c"CONV_TRANSPOSE_1D", c"conv_transpose_1d(x)")
    .run(|node, dst, exec| run(node, dst, exec, 1))
    .grad(|step| grad(step, 1));
pub const CONV_TRANSPOSE_2D: OpDef = OpDef::new(c"CONV_TRANSPOSE_2D", c"conv_transpose_2d(x)")
    .run(|node, dst, exec| run(node, dst, exec, 2))
    .grad(|step| grad(step, 2));

/// Longer patches are made a few filters at a time.
const LONGEST_PATCH: usize = 16 * 1024;

/// The result's shape, for a window over the first `dims` dimensions.
fn covered(kernel: TensorRef, images: TensorRef, step: Slide, dims: usize) -> Result<Shape> {
    check_channels(legal::float(kernel)?, dims + 1, legal::float(images)?, dims)?;
    let mut shape = images.shape();
    for dim in 0..dims {
        shape[dim] = (step.covered(shape[dim], kernel.shape()[dim]))
            .map_err(|error| error.context(format_args!("the kernel {kernel} along dimension {dim} of {images}")))?;
    }
    shape[dims] = kernel.shape()[dims];
    Ok(shape)
}

pub fn conv_transpose_1d(ctx: &Context, kernel: TensorRef, signals: TensorRef, step: Slide) -> Result<TensorRef> {
    let ([taps, filters, _, k3], [len, channels, count, n3]) = (kernel.shape(), signals.shape());
    ensure!(k3 == 1 && n3 == 1, "the kernel {kernel} and the signals {signals} must have at most three dimensions");
    let shape = covered(kernel, signals, step, 1)?;
    if (step.pad, step.dilation, count) == (0, 1, 1) {
        return Ok(
            node(ctx, Op::ConvTranspose1d, Type::F32, shape, [kernel, signals])?.with_params(Slide::pack([step]))
        );
    }
    // Plugins would ignore the padding, the dilation and the batch in such a node.
    let patches =
        mix_filters(ctx, kernel, channels_first(ctx, signals, len, channels)?, [taps * filters, len, count, 1])?;
    im2col_back(ctx, patches, kernel, shape, Unfolding::along(step))
}

pub fn conv_transpose_2d_p0(ctx: &Context, kernel: TensorRef, images: TensorRef, stride: i32) -> Result<TensorRef> {
    let shape = covered(kernel, images, Slide::new(stride, 0, 1), 2)?;
    Ok(node(ctx, Op::ConvTranspose2d, Type::F32, shape, [kernel, images])?.with_params(stride))
}

fn run(node: &Node, dst: ViewMut, exec: &Exec, dims: usize) -> Result<()> {
    let (kernel, images, steps) = (node.src(0)?, node.src(1)?, [Slide::new(node.params(), 0, 1); 2]);
    let window = Window::new(&steps[..dims], &dst.shape(), &kernel.shape(), &images.shape())?;
    let (channels, count, places) = (images.shape()[dims], images.shape()[dims + 1], window.places());
    let (patch_len, image_len) = (window.taps() * kernel.shape()[dims], window.elements() * kernel.shape()[dims]);
    ensure!(
        [kernel.raw(), images.raw(), dst.raw()].map(|view| view.layout().elements())
            == [patch_len * channels, places * channels * count, image_len * count],
        "the kernel {} and the input {} do not give this result",
        kernel.layout(),
        images.layout()
    );
    if images.layout().is_empty() {
        return exec.map_elements(dst, [], 1, |[], sums| sums.fill(0.0));
    }
    // The product sums over channels, so both operands need them first.
    with_shape(exec, kernel, [patch_len, channels, 1, 1], |kernel| {
        let kernel = kernel.reordered([1, 0, 2, 3]);
        let converted = (!is_too_large_to_convert(kernel.layout())).then(|| exec.read::<f32>(kernel)).transpose()?;
        let kernel = converted.as_ref().map_or(kernel, |converted| converted.view());
        with_shape(exec, images, [places, channels, count, 1], |images| {
            exec.write(dst, |sums| spread_in_parts(exec, &window, kernel, images.reordered([1, 0, 2, 3]), sums))
        })
    })
}

/// [`spread`] with patches of a bounded length.
fn spread_in_parts(exec: &Exec, window: &Window, kernel: View, images: View, sums: &mut [f32]) -> Result<()> {
    let (taps, plane_len, patch_len) = (window.taps(), window.elements(), kernel.shape()[1]);
    if patch_len <= LONGEST_PATCH {
        return spread(exec, window, kernel, images, sums);
    }
    let filters = patch_len / taps;
    for image in 0..images.shape()[2] {
        for some in pieces(filters, (LONGEST_PATCH / taps).max(1)) {
            let sums = &mut sums[(image * filters + some.start) * plane_len..][..some.len() * plane_len];
            let kernel = kernel.narrowed(1, some.start * taps..some.end * taps);
            spread(exec, window, kernel, images.narrowed(2, image..image + 1), sums)?;
        }
    }
    Ok(())
}

/// Fills `sums` from a `kernel` of `[channels, patch]` and `images` of `[channels, places, count]`.
fn spread(exec: &Exec, window: &Window, kernel: View, images: View, sums: &mut [f32]) -> Result<()> {
    let ([channels, places, count, _], patch_len) = (images.shape(), kernel.shape()[1]);
    let (blocks, image_len) = (Blocks::new(patch_len.max(channels), places, count), sums.len() / count);
    let mut room = Scratch::<f32>::new(patch_len * blocks.patches())?;
    sums.fill(0.0);
    blocks.cover(places, count).try_for_each(|(part, some)| {
        let (shape, len) = ([part.len(), patch_len, some.len(), 1], part.len() * some.len());
        let inputs = exec.read::<f32>(images.narrowed(1, part.clone()).narrowed(2, some.clone()))?;
        let mut products = ViewMut::over(&mut room[..len * patch_len], shape);
        multiply(exec, inputs.view(), repeated(kernel, some.len())?, products.by_ref())?;
        let sums = &mut sums[some.start * image_len..some.end * image_len];
        fold(exec, window, products.as_view().reordered([1, 0, 2, 3]), part.start, sums)
    })
}

fn grad(step: &mut Backward, dims: usize) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let as_2d = |a: TensorRef| match a.shape() {
        [len, n1, n2, _] if dims == 1 => reshape(ctx, a, [len, 1, n1, n2]),
        _ => Ok(a),
    };
    let (kernel, grad) = (as_2d(node.operand(0)?)?, as_2d(plain(ctx, grad)?)?);
    let (images, steps) = (node.operand(1)?, [Slide::new(node.params(), 0, 1); 2]);
    step.source(0, |original| {
        let patches = im2col(ctx, kernel, grad, Unfolding::new(steps, true), Type::F32)?;
        let weights = channels_first(ctx, images, images.shape()[..dims].iter().product(), images.shape()[dims])?;
        mix_patches(ctx, patches, weights, original)
    })?;
    step.source(1, |_| reshape(ctx, conv_2d_direct(ctx, plain(ctx, kernel)?, grad, steps)?, images.shape()))
}
