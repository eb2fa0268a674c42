//! Convolutions: the ops that compute one directly, and the constructors that compose one from other ops.

mod composed;
mod depthwise;
mod direct;
mod transposed;
mod whole;

pub use composed::{conv_1d, conv_1d_dw, conv_2d, conv_2d_dw, conv_3d};
pub use depthwise::{CONV_2D_DW, conv_2d_dw_direct};
pub use direct::{CONV_2D, CONV_3D, conv_2d_direct, conv_3d_direct};
pub use transposed::{CONV_TRANSPOSE_1D, CONV_TRANSPOSE_2D, conv_transpose_1d, conv_transpose_2d_p0};
pub use whole::Convolution;

use std::ops::Range;

use super::im2col::patches::pieces;
use super::legal;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::View;
use crate::tensor::{Context, Layout, TensorRef};

/// Elements of the patches that a kernel holds at a time.
const BLOCK: usize = 512 * 1024;
/// The fewest places in a block, so that each matrix product is worth packing its operands for.
const MIN_PLACES: usize = 128;

/// Cuts a batch into blocks whose patches are of a bounded size: parts of one image, or several whole ones.
#[derive(Clone, Copy)]
struct Blocks {
    places: usize,
    images: usize,
}

impl Blocks {
    fn new(patch_len: usize, places: usize, images: usize) -> Self {
        let most = (BLOCK / patch_len.max(1)).max(MIN_PLACES);
        let even = places.div_ceil(places.div_ceil(most).max(1)).next_multiple_of(16);
        Self { places: even.min(places).max(1), images: (most / places.max(1)).min(images).max(1) }
    }

    fn patches(self) -> usize {
        self.places * self.images
    }

    /// The places and the images of each block.
    fn cover(self, places: usize, images: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        pieces(images, self.images)
            .flat_map(move |images| pieces(places, self.places).map(move |places| (places, images.clone())))
    }
}

/// `count` matrices that are all the same.
fn repeated(matrix: View, count: usize) -> Result<View> {
    let Layout { dtype, shape: [columns, rows, ..], strides: [step, stride, ..] } = *matrix.layout();
    matrix.window(Layout { dtype, shape: [columns, rows, count, 1], strides: [step, stride, 0, 0] }, 0)
}

/// `a` as contiguous F32, which every backend can multiply.
fn plain(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    legal::contiguous(ctx, legal::dtype(ctx, a, &[Type::F32])?)
}
