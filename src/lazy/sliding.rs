//! How a window moves over the last axes of a tensor.

use crate::error::Result;
use crate::ops::sliding::Slide;

/// How a convolution or a pooling moves, along the height and then the width. Signals use only the second number.
///
/// C: struct ggml_rs_window in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The distance from one place to the next.
    pub stride: [usize; 2],
    /// What is added at both ends.
    pub padding: [usize; 2],
    /// The distance between the elements that the window covers.
    pub dilation: [usize; 2],
}

impl Default for Window {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

impl Window {
    /// The same along both axes, without dilation.
    pub fn new(stride: usize, padding: usize) -> Self {
        Self { stride: [stride; 2], padding: [padding; 2], dilation: [1; 2] }
    }

    pub(crate) fn axes(self) -> [Sliding; 2] {
        [0, 1].map(|axis| Sliding {
            dilation: self.dilation[axis],
            ..Sliding::new(self.stride[axis], self.padding[axis])
        })
    }
}

/// How a window moves along one axis.
///
/// C: struct ggml_rs_sliding in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// The distance from one place to the next.
    pub stride: usize,
    /// What is added before the first element, and after the last. A negative number crops.
    pub padding: [isize; 2],
    /// The distance between the elements that the window covers.
    pub dilation: usize,
}

impl Default for Sliding {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

impl Sliding {
    /// With the same padding at both ends, and without dilation.
    pub fn new(stride: usize, padding: usize) -> Self {
        Self { stride, padding: [padding.try_into().unwrap_or(isize::MAX); 2], dilation: 1 }
    }

    /// The distance from a window's first element to past its last.
    pub(super) fn reach(self, taps: usize) -> Result<usize> {
        let is_sound = [self.stride, self.dilation, taps].iter().all(|number| (1..1 << 31).contains(number))
            && self.padding.iter().all(|padding| padding.unsigned_abs() < 1 << 31);
        ensure!(
            is_sound,
            "a window's size, stride and dilation must be at least 1, and they and its padding below 2^31"
        );
        Ok(self.dilation * (taps - 1) + 1)
    }

    /// The places of a window over an axis of `len`.
    pub(super) fn places(self, len: usize, taps: usize) -> Result<usize> {
        let reach = self.reach(taps)?;
        let room =
            len.checked_add_signed(self.padding[0] + self.padding[1]).and_then(|padded| padded.checked_sub(reach));
        Ok(room.ok_or_else(|| error!("a window that spans {reach} does not fit in {len}"))? / self.stride + 1)
    }

    /// As ggml's ops take it, which pad both ends alike, and the margins that are left to add first.
    pub(super) fn split(self) -> (Slide, [isize; 2]) {
        let shared = self.padding[0].min(self.padding[1]).max(0);
        (
            Slide::new(self.stride as i32, shared as i32, self.dilation as i32),
            self.padding.map(|padding| padding - shared),
        )
    }

    pub(super) fn of(Slide { stride, pad, dilation }: Slide) -> Self {
        Self { dilation: dilation as usize, ..Self::new(stride as usize, pad as usize) }
    }
}
