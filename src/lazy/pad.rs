//! Padding.

use super::node::checked_count;
use super::{Operand, Tensor};
use crate::array::Span;
use crate::error::Result;
use crate::sys::memory::try_collect;

/// What the margins of [`Tensor::pad_by`] hold, shown for `1 2 3`.
///
/// C: enum ggml_rs_border in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// `1 1 | 1 2 3 | 3 3`
    Edge,
    /// `3 2 | 1 2 3 | 2 1`
    Reflect,
    /// `2 1 | 1 2 3 | 3 2`
    Symmetric,
    /// `2 3 | 1 2 3 | 1 2`
    Wrap,
}
c_enum!(Border, "border", [Edge, Reflect, Symmetric, Wrap]);

/// C: enum ggml_rs_border
pub type RawBorder = crate::raw::Raw<Border>;

impl Border {
    /// The element that shows at a position, which may lie outside an axis of `len`.
    fn source(self, position: isize, len: isize) -> isize {
        let folded = |period: isize| position.rem_euclid(period.max(1));
        match self {
            Self::Edge => position.clamp(0, len - 1),
            Self::Reflect => folded(2 * len - 2).min(2 * len - 2 - folded(2 * len - 2)),
            Self::Symmetric => folded(2 * len).min(2 * len - 1 - folded(2 * len)),
            Self::Wrap => folded(len),
        }
    }
}

/// # Padding
///
/// `margins` says what is added before and after each of the last axes, the outermost first. A negative margin crops.
impl Tensor {
    fn padded_shape(&self, margins: &[[isize; 2]]) -> Result<Vec<usize>> {
        let mut shape = self.shape().to_vec();
        ensure!(margins.len() <= shape.len(), "{self:?} has too few axes for the margins {margins:?}");
        for (len, &[before, after]) in shape.iter_mut().rev().zip(margins.iter().rev()) {
            let padded = before.checked_add(after).and_then(|added| len.checked_add_signed(added));
            *len = padded
                .filter(|_| before.min(after) >= -(*len as isize))
                .ok_or_else(|| error!("{self:?} cannot have the margins {margins:?}"))?;
        }
        checked_count(&shape).map(|_| shape)
    }

    /// Fills the margins with one value.
    pub fn pad(&self, margins: &[[isize; 2]], value: impl Operand) -> Result<Self> {
        let (shape, whole) = (self.padded_shape(margins)?, self.unquantized()?);
        let (mut from, mut to, mut kept) =
            (vec![Span::WHOLE; shape.len()], vec![Span::WHOLE; shape.len()], self.shape().to_vec());
        for (axis, &[before, after]) in (shape.len() - margins.len()..).zip(margins) {
            (from[axis].start, to[axis].start) = (before.min(0).unsigned_abs(), before.max(0).unsigned_abs());
            kept[axis] = kept[axis].saturating_sub(from[axis].start + after.min(0).unsigned_abs());
        }
        let background = value.into_tensor()?.astype(whole.dtype())?.broadcast_to(&shape)?;
        background.pasted(to, &whole.spanned(from, kept)?)
    }

    /// Fills the margins with the tensor's own elements.
    pub fn pad_by(&self, margins: &[[isize; 2]], border: Border) -> Result<Self> {
        let (shape, mut result) = (self.padded_shape(margins)?, self.current());
        for (axis, &[before, after]) in
            (shape.len() - margins.len()..).zip(margins).filter(|(_, margins)| **margins != [0, 0])
        {
            let len = self.shape()[axis] as isize;
            ensure!(len > 0, "axis {axis} of {self:?} has no elements to fill its margins with");
            let positions = try_collect((-before..len + after).map(|position| border.source(position, len) as i64))?;
            result = result.gathered(axis, &[Self::new(&positions, &[positions.len()])?])?;
        }
        Ok(result)
    }
}
