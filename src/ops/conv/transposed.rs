//! Transposed convolutions: each input place adds a mix of the kernel's filters to the window at that place.

use super::direct::{channels_first, conv_2d_direct, mix_filters, mix_patches};
use super::{Blocks, plain, repeated};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::matmul::multiply;
use crate::kernel::{Exec, Scratch, View};
use crate::ops::im2col::patches::fold;
use crate::ops::im2col::{Unfolding, check_channels, im2col, im2col_back};
use crate::ops::sliding::{Step, Window};
use crate::ops::view::reshape;
use crate::ops::{Backward, Node, OpDef, legal, node};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const CONV_TRANSPOSE_1D: OpDef = OpDef::new(c"CONV_TRANSPOSE_1D", c"conv_transpose_1d(x)")
    .run(|node, exec| run(node, exec, 1))
    .grad(|step| grad(step, 1));
pub const CONV_TRANSPOSE_2D: OpDef = OpDef::new(c"CONV_TRANSPOSE_2D", c"conv_transpose_2d(x)")
    .run(|node, exec| run(node, exec, 2))
    .grad(|step| grad(step, 2));

/// The result's shape, for a window over the first `dims` dimensions.
fn covered(kernel: TensorRef, images: TensorRef, step: Step, dims: usize) -> Result<Shape> {
    check_channels(legal::float(kernel)?, dims + 1, legal::float(images)?, dims)?;
    let mut shape = images.shape();
    for dim in 0..dims {
        shape[dim] = (step.covered(shape[dim], kernel.shape()[dim]))
            .map_err(|error| error.context(format_args!("the kernel {kernel} along dimension {dim} of {images}")))?;
    }
    shape[dims] = kernel.shape()[dims];
    Ok(shape)
}

pub fn conv_transpose_1d(ctx: &Context, kernel: TensorRef, signals: TensorRef, step: Step) -> Result<TensorRef> {
    let ([taps, filters, _, k3], [len, channels, count, n3]) = (kernel.shape(), signals.shape());
    ensure!(k3 == 1 && n3 == 1, "the kernel {kernel} and the signals {signals} must have at most three dimensions");
    let shape = covered(kernel, signals, step, 1)?;
    if (step.pad, step.dilation, count) == (0, 1, 1) {
        return Ok(node(ctx, Op::ConvTranspose1d, Type::F32, shape, [kernel, signals])?.with_params(Step::pack([step])));
    }
    // Plugins would ignore the padding, the dilation and the batch in such a node.
    let patches =
        mix_filters(ctx, kernel, channels_first(ctx, signals, len, channels)?, [taps * filters, len, count, 1])?;
    im2col_back(ctx, patches, kernel, shape, Unfolding::along(step))
}

pub fn conv_transpose_2d_p0(ctx: &Context, kernel: TensorRef, images: TensorRef, stride: i32) -> Result<TensorRef> {
    let shape = covered(kernel, images, Step::new(stride, 0, 1), 2)?;
    Ok(node(ctx, Op::ConvTranspose2d, Type::F32, shape, [kernel, images])?.with_params(stride))
}

fn run(node: &Node, exec: &Exec, dims: usize) -> Result<()> {
    let (kernel, images, steps) = (node.src(0)?, node.src(1)?, [Step::new(node.params(), 0, 1); 2]);
    let window = Window::new(&steps[..dims], &node.dst().shape(), &kernel.shape(), &images.shape())?;
    let (channels, count, places) = (images.shape()[dims], images.shape()[dims + 1], window.places());
    let (patch_len, image_len) = (window.taps() * kernel.shape()[dims], window.elements() * kernel.shape()[dims]);
    ensure!(
        [kernel, images, node.dst()].map(|view| view.layout().elements())
            == [patch_len * channels, places * channels * count, image_len * count],
        "the kernel {} and the input {} do not give this result",
        kernel.layout(),
        images.layout()
    );
    // The product sums over channels, so both operands need them first.
    let order = if dims == 1 { [2, 0, 1, 3] } else { [3, 0, 1, 2] };
    let kernel = exec.read::<f32>(kernel.reordered(order))?;
    let images = exec.read::<f32>(images.reordered(if dims == 1 { [1, 0, 2, 3] } else { [2, 0, 1, 3] }))?;
    let blocks = Blocks::new(patch_len, places, count);
    let mut room = Scratch::<f32>::new(patch_len * blocks.patches())?;
    exec.write(node.dst(), |sums: &mut [f32]| {
        sums.fill(0.0);
        if images.is_empty() {
            return Ok(());
        }
        blocks.cover(places, count).try_for_each(|(part, some)| {
            let (shape, len) = ([part.len(), patch_len, some.len(), 1], part.len() * some.len());
            let inputs = &images[(some.start * places + part.start) * channels..][..len * channels];
            View::over_mut(&mut room[..len * patch_len], shape, |products| {
                View::over(inputs, [channels, part.len(), some.len(), 1], |inputs| {
                    repeated(&kernel, [channels, patch_len], some.len(), |kernel| {
                        multiply(exec, inputs, kernel, products)
                    })
                })?;
                let sums = &mut sums[some.start * image_len..some.end * image_len];
                fold(exec, &window, products.reordered([1, 0, 2, 3]), part.start, sums)
            })
        })
    })
}

fn grad(step: &mut Backward, dims: usize) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let as_2d = |a: TensorRef| match a.shape() {
        [len, n1, n2, _] if dims == 1 => reshape(ctx, a, [len, 1, n1, n2]),
        _ => Ok(a),
    };
    let (kernel, grad) = (as_2d(node.operand(0)?)?, as_2d(plain(ctx, grad)?)?);
    let (images, steps) = (node.operand(1)?, [Step::new(node.params(), 0, 1); 2]);
    step.source(0, |original| {
        let patches = im2col(ctx, kernel, grad, Unfolding::new(steps, true), Type::F32)?;
        let weights = channels_first(ctx, images, images.shape()[..dims].iter().product(), images.shape()[dims])?;
        mix_patches(ctx, patches, weights, original)
    })?;
    step.source(1, |_| reshape(ctx, conv_2d_direct(ctx, plain(ctx, kernel)?, grad, steps)?, images.shape()))
}
