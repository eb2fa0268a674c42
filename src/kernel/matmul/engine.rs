//! What the driver needs from the kernels of one kind of weights.

use std::ops::Range;

use crate::error::Result;
use crate::kernel::View;
use crate::simd::vector::{BYTES, prefetch};

/// The form of packed inputs. Products whose packings are equal can share them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    /// Bytes for one slice of one column.
    pub record_bytes: usize,
    /// `None` for plain floats.
    pub kind: Option<[u8; 4]>,
}

/// Up to 16 rows of the weights.
pub struct Strip {
    pub rows: View,
    pub interleaved: bool,
}

/// Requests weights from memory at the pace of the arithmetic, so that the two overlap.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub next: *const u8,
    step: usize,
}

impl Prefetch {
    /// Each advance asks for `step` bytes.
    #[inline(always)]
    pub fn new(next: *const u8, step: usize) -> Self {
        Self { next, step }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        let mut offset = 0;
        loop {
            prefetch(self.next.wrapping_add(offset));
            offset += BYTES;
            if offset >= self.step {
                break;
            }
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

/// Part of the depth of one strip, against some columns.
#[derive(Clone, Copy)]
pub struct Tile {
    pub weights: *const u8,
    pub depth: usize,
    /// The first column's record for the first slice. The other columns follow it directly.
    pub inputs: *const u8,
    pub slice_stride: usize,
    pub columns: usize,
    /// An aligned vector for each column.
    pub sums: *mut f32,
    /// Whether to add to the sums or replace them.
    pub accumulate: bool,
    pub prefetch: Prefetch,
}

pub trait Engine: Sync {
    fn packing(&self) -> Packing;

    /// Makes the record for up to a slice of one column.
    fn pack(&self, values: &[f32], record: &mut [u8]);

    /// The most slices that a panel should hold, and the bytes of each.
    fn panel_size(&self) -> (usize, usize);

    /// How often [`Self::multiply`] advances its prefetch.
    fn prefetches(&self, depth: usize, columns: usize) -> usize;

    /// Whether this few columns are better served without a panel.
    fn is_direct(&self, columns: usize) -> bool;

    /// Multiplies the whole depth of a strip as it is stored. It keeps its own pace of prefetching.
    ///
    /// # Safety
    /// The tile's inputs and sums are valid for its depth and columns.
    unsafe fn multiply_directly(&self, strip: &Strip, tile: &mut Tile) -> Result<()>;

    /// Decodes part of a strip. `depth` starts at a slice. Lanes past the strip's rows get finite values.
    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The tile's weights are a panel from [`Self::unpack`], and its inputs and sums are valid for its depth and columns.
    unsafe fn multiply(&self, tile: &mut Tile);
}
