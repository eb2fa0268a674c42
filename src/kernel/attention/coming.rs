//! Requests the next run of a cache from memory, a few lines at a time, while the kernels work on this one.

use super::run::RUN;
use crate::kernel::View;
use crate::simd::prefetch;
use crate::simd::vector::BYTES;

/// Equally long pieces of memory, in the order in which they lie.
#[derive(Default)]
pub struct Coming {
    starts: Vec<*const u8>,
    len: usize,
}

impl Coming {
    /// Lists these rows of each plane, and returns a request that ends with `work` units of the kernels' work.
    pub fn request(&mut self, planes: &[View], rows: &[usize; RUN], work: usize) -> Request<'_> {
        let layout = planes[0].layout;
        let (row_bytes, stride) = (layout.dtype.row_bytes(layout.shape[0]), layout.strides[1]);
        // A cache usually interleaves its heads.
        let are_adjacent = planes.windows(2).all(|pair| pair[0].data.wrapping_add(row_bytes) == pair[1].data);
        let together = if are_adjacent { planes.len() } else { 1 };
        self.len = together * row_bytes;
        self.starts.clear();
        for plane in planes.iter().step_by(together) {
            self.starts.extend(rows.iter().map(|row| plane.data.cast_const().wrapping_add(row.wrapping_mul(stride))));
        }
        let steps = self.starts.len() * self.len.div_ceil(STEP);
        Request {
            starts: &self.starts,
            len: self.len,
            offset: 0,
            due: 0,
            rate: (steps << RATE_BITS).div_ceil(work.max(1)),
        }
    }
}

/// The bytes that are requested together.
const STEP: usize = 4 * BYTES;
const RATE_BITS: u32 = 12;

/// What is left to request. The default is nothing.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    starts: &'a [*const u8],
    len: usize,
    offset: usize,
    /// Steps for each unit of work, with `RATE_BITS` bits after the point.
    rate: usize,
    /// The part of a step that is due already, in the same unit.
    due: usize,
}

impl Request<'_> {
    #[inline(always)]
    pub fn advance(&mut self, work: usize) {
        self.due += self.rate * work;
        let mut steps = self.due >> RATE_BITS;
        self.due %= 1 << RATE_BITS;
        while steps > 0
            && let [start, rest @ ..] = self.starts
        {
            // Short pieces have a line requested twice, which costs less than a loop over the lines.
            let from = start.wrapping_add(self.offset);
            for line in 0..STEP / BYTES {
                prefetch::to_l2(from.wrapping_add((line * BYTES).min(self.len - self.offset - 1)));
            }
            (self.offset, steps) = (self.offset + STEP, steps - 1);
            if self.offset >= self.len {
                (self.starts, self.offset) = (rest, 0);
            }
        }
    }
}
