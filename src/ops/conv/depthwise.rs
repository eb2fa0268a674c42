//! Convolutions in which each channel has one filter of its own.

use super::plain;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::conv::{self, Images};
use crate::kernel::{Epilogue, Exec, Path, RawView, Source, View, ViewMut};
use crate::ops::im2col::slabs::{Batch, is_plain};
use crate::ops::im2col::{Unfolding, check_channels, im2col, im2col_back, places};
use crate::ops::matmul::{mul_mat, out_prod};
use crate::ops::repeat::repeat_back;
use crate::ops::sliding::{Slide, Window};
use crate::ops::view::reshape;
use crate::ops::{Backward, Node, OpDef, legal};
use crate::tensor::{Context, Op, TensorRef};

pub const CONV_2D_DW: OpDef = OpDef::new(c"CONV_2D_DW", c"conv_2d_dw(x)").run(run).grad(grad);

/// Channels whose sums stay in registers while the taps go by.
const LANES: usize = 32;

/// If the channels of `images` are adjacent in memory, so are the result's.
pub fn conv_2d_dw_direct(ctx: &Context, kernel: TensorRef, images: TensorRef, steps: [Slide; 2]) -> Result<TensorRef> {
    ensure!(kernel.shape()[2] == 1, "a depthwise kernel has the shape [width, height, 1, channels], unlike {kernel}");
    check_channels(legal::float(kernel)?, 3, legal::float(images)?, 2)?;
    let shape @ [width, height, channels, count] = places(&steps, kernel, images.shape())?;
    let result = match images.layout().has_contiguous_channels() {
        true => ctx.new_reordered(images.dtype(), [channels, width, height, count], [1, 2, 0, 3])?,
        false => ctx.new_tensor(images.dtype(), shape)?,
    };
    Ok(result.computed_by(Op::Conv2dDw, [kernel, images]).with_params(Slide::pack(steps)))
}

pub(super) fn window_of(node: TensorRef) -> Result<Window> {
    let (kernel, images) = (node.operand(0)?.checked()?, node.operand(1)?.checked()?);
    ensure!(
        kernel.shape()[2..] == [1, images.shape()[2]] && images.shape()[2..] == node.shape()[2..],
        "the kernel {} and the images {} do not give this result",
        kernel.layout(),
        images.layout()
    );
    Window::new(&Slide::unpack::<2>(node.params()), &images.shape(), &kernel.shape(), &node.shape())
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (kernel, images, mut output, window) = (node.src(0)?, node.src(1)?, dst, window_of(node.tensor())?);
    let channels_first = images.layout().has_contiguous_channels() && !exec.is_reference();
    let is_lent = |view: RawView| is_plain(if channels_first { view.reordered([2, 0, 1, 3]) } else { view });
    let (kernel, [_, _, channels, count]) = (exec.input(kernel)?, images.shape());
    let batch = Batch { source: images, dim: 3, count, staged: channels };
    batch.for_slabs(exec, &window, is_lent(images.raw()) && is_lent(output.raw()), |slab| {
        let [columns, rows, _] = slab.cuts;
        let output = output.by_ref().narrowed(0, columns).narrowed(1, rows).narrowed(3, slab.images);
        let convolve = if channels_first { by_pixels } else { by_planes };
        convolve(exec, &slab.window, kernel.view(), slab.source, output)
    })
}

/// Vectorized along the places of each channel.
fn by_planes(exec: &Exec, window: &Window, kernel: View, images: Source, output: ViewMut) -> Result<()> {
    let ([width, height, channels, count], taps, plane_len) = (output.shape(), window.taps(), window.elements());
    let (kernel, images, spans) = (exec.read::<f32>(kernel)?, exec.read::<f32>(images)?, window.spans()?);
    let (kernel, images, spans) = (&*kernel, &*images, &*spans);
    exec.write(output, |output: &mut [f32]| {
        if conv::takes_planes(window) && !exec.is_reference() {
            let output = ViewMut::over(output, [width * height, channels, count, 1]);
            let images = Images { window, planes: images, rounds: false };
            return conv::depthwise(exec, images, kernel, output, &Epilogue::default());
        }
        exec.workers.for_chunks(output, width, (width + 16) * taps, |first, rows| {
            vectorized! {
                for (number, sums) in (first..).zip(rows.chunks_mut(width)) {
                    let (y, plane) = (number % height, number / height);
                    let filter = &kernel[plane % channels * taps..][..taps];
                    sums.fill(0.0);
                    window.sweep(spans, &images[plane * plane_len..], y, sums, |tap| filter[tap], |weight, sum, x| sum + weight * x);
                }
            }
            Ok(())
        })
    })
}

/// Vectorized along the channels of each pixel.
fn by_pixels(exec: &Exec, window: &Window, kernel: View, images: Source, output: ViewMut) -> Result<()> {
    Path::DepthwiseByPixels.note();
    let [width, height, channels, _] = output.shape();
    let kernel = exec.read::<f32>(kernel.reordered([3, 0, 1, 2]))?;
    let images = exec.read::<f32>(images.reordered([2, 0, 1, 3]))?;
    let (kernel, images) = (&*kernel, &*images);
    exec.write(output.reordered([2, 0, 1, 3]), |output: &mut [f32]| {
        exec.workers.for_chunks(output, width * channels, width * channels * window.taps(), |first, rows| {
            vectorized! {
                for (number, row) in (first..).zip(rows.chunks_mut(width * channels)) {
                    let (y, image) = (number % height, &images[number / height * window.elements() * channels..]);
                    for (x, sums) in row.chunks_mut(channels).enumerate() {
                        let pixel = Pixel { window, kernel, image, channels, place: [x, y] };
                        let done = pixel.sum::<LANES>(0, sums);
                        let done = pixel.sum::<8>(done, sums);
                        pixel.sum::<1>(done, sums);
                    }
                }
            }
            Ok(())
        })
    })
}

/// One place in an image whose channels come first, as do the kernel's.
struct Pixel<'a> {
    window: &'a Window,
    kernel: &'a [f32],
    image: &'a [f32],
    channels: usize,
    place: [usize; 2],
}

impl Pixel<'_> {
    /// Computes whole groups of `N` channels from `channel` on, and returns the first that is left.
    #[inline(always)]
    fn sum<const N: usize>(&self, mut channel: usize, sums: &mut [f32]) -> usize {
        let (Window { x, y, .. }, [column, row]) = (self.window, self.place);
        while channel + N <= self.channels {
            let mut lanes = [0.0; N];
            for tap_y in y.taps_inside(row) {
                for tap_x in x.taps_inside(column) {
                    let element = y.element(row, tap_y) * x.input + x.element(column, tap_x);
                    let values = &self.image[element * self.channels + channel..][..N];
                    let weights = &self.kernel[(tap_y * x.taps + tap_x) * self.channels + channel..][..N];
                    for i in 0..N {
                        lanes[i] += weights[i] * values[i];
                    }
                }
            }
            sums[channel..][..N].copy_from_slice(&lanes);
            channel += N;
        }
        channel
    }
}

/// Treats each plane as an image of one channel.
fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (kernel, images, how) =
        (node.operand(0)?, node.operand(1)?, Unfolding::new(Slide::unpack(node.params()), true));
    let ([width, height, channels, count], taps) = (node.shape(), kernel.shape()[0] * kernel.shape()[1]);
    let planes = [images.shape()[0], images.shape()[1], 1, channels * count];
    let weights = reshape(ctx, plain(ctx, grad)?, [1, width * height, channels, count])?;
    step.source(0, |_| {
        let patches = im2col(ctx, kernel, reshape(ctx, images, planes)?, how, Type::F32)?;
        let of_each_image = out_prod(ctx, reshape(ctx, patches, [taps, width * height, channels, count])?, weights)?;
        reshape(ctx, repeat_back(ctx, of_each_image, [taps, 1, channels, 1])?, kernel.shape())
    })?;
    step.source(1, |_| {
        let patches = mul_mat(ctx, reshape(ctx, plain(ctx, kernel)?, [1, taps, channels, 1])?, weights)?;
        let patches = reshape(ctx, patches, [taps, width, height, channels * count])?;
        reshape(ctx, im2col_back(ctx, patches, kernel, planes, how)?, images.shape())
    })
}
