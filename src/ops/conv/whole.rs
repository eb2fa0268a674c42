//! Recognises a convolution in one node, or in patches and their product, so that the planner can run it with what follows.

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::conv::{self, Images};
use crate::kernel::{Epilogue, Exec, RawView, Source, View, ViewMut};
use crate::ops::im2col;
use crate::ops::im2col::slabs::is_plain;
use crate::ops::matmul::takes_an_epilogue;
use crate::ops::sliding::Window;
use crate::tensor::{Op, TensorRef};

/// With fewer places, a product over the patches of all images fills its vectors better.
const FEWEST_PLACES: usize = 8;

pub struct Convolution {
    window: Window,
    pub kernel: TensorRef,
    pub images: TensorRef,
    is_depthwise: bool,
    /// The patches would have been F16.
    rounds: bool,
    /// Where the sums lie if nothing follows, as `[places, filters, images]`.
    pub sums: RawView,
}

impl Convolution {
    /// For a node that convolves contiguous F32 images by itself.
    pub fn in_node(node: TensorRef) -> Option<Self> {
        let (kernel, images, sums) = (node.src(0)?, node.src(1)?, RawView::if_sound(node)?);
        let (window, channels) = match node.op() {
            Op::Conv2dDw => (super::depthwise::window_of(node).ok()?, 1),
            _ => super::direct::window_of(node).ok()?,
        };
        let filters = kernel.elements().checked_div(window.taps() * channels)?;
        let sums =
            sums.reshaped([window.places(), filters, node.elements().checked_div(window.places() * filters)?, 1])?;
        let is_depthwise = node.op() == Op::Conv2dDw;
        is_plain(RawView::if_sound(images)?).then_some(())?;
        Self { window, kernel, images, is_depthwise, rounds: false, sums }.checked(channels)
    }

    /// For an unfolding node, and a product of which one operand is its result.
    pub fn in_product(patches: TensorRef, product: TensorRef) -> Option<Self> {
        let (window, images, [a, b]) =
            (im2col::window_of(patches).ok()?, patches.src(1)?, [product.src(0)?, product.src(1)?]);
        let (unfolded, kernel) = if a.base() == patches { (a, b) } else { (b, a) };
        let ([depth, rows, ..], places) = (unfolded.shape(), window.places());
        let count = patches.layout().rows().checked_div(places)?;
        let (all, sums) = (RawView::if_sound(patches)?, RawView::if_sound(product)?);
        let is_sound = product.op() == Op::MulMat
            && takes_an_epilogue(product)
            && product.shape() == [a.shape()[1], b.shape()[1], b.shape()[2], b.shape()[3]]
            && [patches.shape()[0], kernel.shape()[0]] == [depth; 2]
            && kernel.base() != patches
            && matches!(patches.dtype(), Type::F16 | Type::F32)
            && [all, sums].iter().all(|view| view.layout().is_contiguous())
            && all.reshaped(unfolded.shape())?.is_same_memory(&RawView::if_sound(unfolded)?)
            && (places >= FEWEST_PLACES || count == 1);
        is_sound.then_some(())?;
        let [_, filters, planes, batches] = kernel.shape();
        let is_dense = unfolded == a && [rows, planes, batches] == [places * count, 1, 1];
        let sums = match is_dense {
            true => sums.reshaped([places, count, filters, 1])?.reordered([0, 2, 1, 3]),
            false => {
                let is_depthwise =
                    [depth, rows, filters, planes, batches] == [window.taps(), places, 1, unfolded.shape()[2], 1];
                is_depthwise.then(|| sums.reshaped([places, planes, count / planes, 1]))??
            }
        };
        let rounds = patches.dtype() == Type::F16;
        Self { window, kernel, images, is_depthwise: !is_dense, rounds, sums }.checked(depth / window.taps())
    }

    /// `channels` are those that one filter sees. What is refused here runs node by node, which names any fault.
    fn checked(self, channels: usize) -> Option<Self> {
        let [_, filters, count, _] = self.sums.shape();
        let planes = count * if self.is_depthwise { filters } else { channels };
        let fits = [self.kernel, self.images]
            .iter()
            .all(|&tensor| RawView::if_sound(tensor).is_some() && tensor.dtype().is_float())
            && if self.is_depthwise { conv::takes_planes(&self.window) } else { conv::takes(&self.window) }
            && conv::writes(self.sums)
            && !self.kernel.is_empty()
            && self.kernel.elements() == self.window.taps() * channels * filters
            && Some(self.images.elements()) == self.window.elements().checked_mul(planes);
        fits.then_some(self)
    }

    pub fn run(&self, exec: &Exec, kernel: View, images: View, output: ViewMut, epilogue: &Epilogue) -> Result<()> {
        let (planes, filters) = (exec.read::<f32>(images)?, self.sums.shape()[1]);
        let images = Images { window: &self.window, planes: &planes, rounds: self.rounds };
        if self.is_depthwise {
            return conv::depthwise(exec, images, &exec.read::<f32>(kernel)?, output, epilogue);
        }
        with_filters(exec, kernel.into(), filters, |kernel| conv::convolve(exec, images, kernel, output, epilogue))
    }
}

/// Lets `body` read `kernel` with one row for each filter, in its own type unless its strides do not allow that.
pub(super) fn with_filters(
    exec: &Exec,
    kernel: Source,
    filters: usize,
    body: impl FnOnce(View) -> Result<()>,
) -> Result<()> {
    let shape = [kernel.layout().elements() / filters, filters, 1, 1];
    match kernel.reshaped(shape).filter(|rows| rows.dtype().is_float() && rows.layout().has_contiguous_rows()) {
        Some(rows) => body(exec.input(rows)?.view()),
        None => im2col::patches::with_shape(exec, kernel, shape, body),
    }
}
