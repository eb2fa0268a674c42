//! Fourier transforms.

use super::node::checked_count;
use super::op::Op;
use super::{DType, Tensor};
use crate::error::Result;

/// # Fourier transforms
///
/// There is no complex type. A complex tensor has one more axis at its end, for the real and the imaginary part.
impl Tensor {
    pub(super) fn unscaled_fft(&self, inverse: bool) -> Result<Self> {
        ensure!(self.axes() >= 2 && self.len(-1)? == 2 && self.len(-2)? > 0, "{self:?} must be [..., points, 2]");
        self.astype(DType::F32)?.map(Op::Fft { inverse }, DType::F32)
    }

    /// The transform of `[..., points, 2]`.
    pub fn fft(&self) -> Result<Self> {
        self.unscaled_fft(false)
    }

    /// The inverse of [`Self::fft`].
    pub fn ifft(&self) -> Result<Self> {
        self.unscaled_fft(true)? / self.len(-2)? as f32
    }

    /// The transform of real `[..., points]`, as `[..., points / 2 + 1, 2]`.
    pub fn rfft(&self) -> Result<Self> {
        self.astype(DType::F32)?.expand_dims(-1)?.pad(&[[0, 1]], 0.0)?.fft()?.narrow(-2, 0..self.len(-1)? / 2 + 1)
    }

    /// The inverse of [`Self::rfft`], for a signal of so many points.
    pub fn irfft(&self, points: usize) -> Result<Self> {
        let bins = self.len(-2)?;
        ensure!(
            bins == points / 2 + 1 && self.len(-1)? == 2,
            "{self:?} must be [..., {}, 2] for {points} points",
            points / 2 + 1
        );
        let half = self.current();
        let mirrored =
            (half.narrow(-2, 1..points.saturating_sub(bins) + 1)?.flip(-2)? * Self::new(&[1.0, -1.0], &[2])?)?;
        let signal = Self::concatenate(&[&half, &mirrored], -2)?.ifft()?.narrow(-1, 0..1)?;
        signal.with_shape(&signal.shape()[..signal.axes() - 1])
    }

    /// Cuts the last axis into frames of `len` elements that start `hop` apart: `[..., frames, len]`.
    pub fn frames(&self, len: usize, hop: usize) -> Result<Self> {
        let room = self.len(-1)?.checked_sub(len).filter(|_| hop > 0);
        let count =
            room.ok_or_else(|| error!("{self:?} has no frames of {len} elements that are {hop} apart"))? / hop + 1;
        checked_count(&[count, len])?;
        let starts = (Self::arange(0..count)?.expand_dims(1)? * hop.min(self.len(-1)?))?;
        self.gathered(self.axes() - 1, &[(starts + Self::arange(0..len)?)?])
    }

    /// The [`Self::rfft`] of each frame times `window`: `[..., frames, bins, 2]`. Pad the signal first to centre the frames.
    pub fn stft(&self, window: &Self, hop: usize) -> Result<Self> {
        ensure!(window.axes() == 1, "the window must be a vector, not {window:?}");
        (self.frames(window.elements(), hop)? * window)?.rfft()
    }
}
