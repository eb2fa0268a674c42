//! Reductions, and the other functions of a whole axis.

use std::ops::RangeFull;

use super::arithmetic::refuse_u64;
use super::node::blame;
use super::op::Op;
use super::sealed::Sealed;
use super::{DType, Tensor};
use crate::error::Result;
use crate::layers::Reduction;

/// The axes of a reduction: one such as `-1`, several such as `[2, 3]`, or `..` for all. See also [`Keep`].
pub trait Axes: Sealed {
    /// The axes unless all are meant, and whether they are kept.
    #[doc(hidden)]
    fn listed(&self) -> (Option<&[isize]>, bool);
}

/// NumPy's `keepdims`: in `x.mean(Keep(-1))` the axis stays, with a length of 1.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

impl Sealed for isize {}
impl Axes for isize {
    fn listed(&self) -> (Option<&[isize]>, bool) {
        (Some(std::slice::from_ref(self)), false)
    }
}

impl<const N: usize> Sealed for [isize; N] {}
impl<const N: usize> Axes for [isize; N] {
    fn listed(&self) -> (Option<&[isize]>, bool) {
        (Some(self), false)
    }
}

impl Sealed for &[isize] {}
impl Axes for &[isize] {
    fn listed(&self) -> (Option<&[isize]>, bool) {
        (Some(self), false)
    }
}

impl Sealed for RangeFull {}
impl Axes for RangeFull {
    fn listed(&self) -> (Option<&[isize]>, bool) {
        (None, false)
    }
}

impl<A> Sealed for Keep<A> {}
impl<A: Axes> Axes for Keep<A> {
    fn listed(&self) -> (Option<&[isize]>, bool) {
        (self.0.listed().0, true)
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident => $reduction:ident,)+) => {
        fn name_of(reduction: Reduction) -> &'static str {
            match reduction {
                $(Reduction::$reduction => stringify!($name),)+
            }
        }

        /// # Reductions
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, axes: impl Axes) -> Result<Self> {
                let (axes, keeps) = axes.listed();
                self.reduce(Reduction::$reduction, axes, keeps)
            }
        )+}
    };
}
reductions! {
    /// The sum. That of integers or booleans is I64.
    sum => Sum,
    /// The product. That of integers or booleans is I64.
    prod => Prod,
    /// The mean.
    mean => Mean,
    /// The mean of the squared deviations.
    var => Var,
    /// The largest element.
    max => Max,
    /// The smallest element.
    min => Min,
    /// The I32 position of the first of the largest elements. NaN is passed over.
    argmax => Argmax,
    /// The I32 position of the first of the smallest elements. NaN is passed over.
    argmin => Argmin,
}

/// # Functions of an axis
impl Tensor {
    /// For each axis, whether it is among `axes`.
    pub(super) fn marked(&self, axes: Option<&[isize]>) -> Result<Vec<bool>> {
        let mut is_marked = vec![axes.is_none(); self.axes()];
        for &axis in axes.unwrap_or_default() {
            ensure!(
                !std::mem::replace(&mut is_marked[self.axis(axis)?], true),
                "axis {axis} of {self:?} is named twice"
            );
        }
        Ok(is_marked)
    }

    pub(crate) fn reduce(&self, reduction: Reduction, axes: Option<&[isize]>, keeps: bool) -> Result<Self> {
        let is_reduced = self.marked(axes)?;
        self.reduced(reduction, &is_reduced)?.without(&is_reduced, keeps)
    }

    fn without(&self, is_reduced: &[bool], keeps: bool) -> Result<Self> {
        let kept = self.shape().iter().zip(is_reduced).filter(|(_, is_reduced)| keeps || !**is_reduced);
        self.with_shape(&kept.map(|(&len, _)| len).collect::<Vec<_>>())
    }

    /// The marked axes stay, with a length of 1.
    pub(super) fn reduced(&self, reduction: Reduction, is_reduced: &[bool]) -> Result<Self> {
        use Reduction::*;
        let (name, own) = (name_of(reduction), self.dtype());
        refuse_u64(name, &[self])?;
        let lengths = self.shape().iter().zip(is_reduced);
        let count: usize = lengths.clone().map(|(&len, &is_reduced)| if is_reduced { len } else { 1 }).product();
        let dtype = match reduction {
            Var => {
                let x = self.current();
                return (&x - x.reduced(Mean, is_reduced))?.square()?.reduced(Mean, is_reduced);
            }
            Max | Min | Argmax | Argmin if count == 0 => {
                return Err(blame(name, &[self], error!("there are no elements to choose from")));
            }
            Argmax | Argmin if count > 1 << 31 => {
                return Err(blame(name, &[self], error!(Unsupported: "a position among {count} elements is no i32")));
            }
            Argmax | Argmin => DType::I32,
            Sum | Prod if !own.is_real() => DType::I64,
            Max | Min if !own.is_real() => own,
            _ => DType::F32,
        };
        let shape = lengths.map(|(&len, &is_reduced)| if is_reduced { 1 } else { len }).collect();
        Self::derive(Op::Reduce(reduction, is_reduced.to_vec()), &[self], dtype, shape)
    }

    /// The largest elements as constants, where they are finite, and otherwise 0. Subtracting them keeps `exp` in range.
    pub(super) fn peaks(&self, is_reduced: &[bool]) -> Result<Self> {
        if self.elements() == 0 {
            return Self::zeros(&[]);
        }
        let peaks = self.constant()?.astype(DType::F32)?.reduced(Reduction::Max, is_reduced)?;
        peaks.is_inf()?.select(0.0, &peaks)
    }

    /// `log(sum(exp(x)))`, which does not overflow.
    pub fn logsumexp(&self, axes: impl Axes) -> Result<Self> {
        let (axes, keeps) = axes.listed();
        let is_reduced = self.marked(axes)?;
        let x = self.current();
        let peaks = x.peaks(&is_reduced)?;
        ((x - &peaks)?.exp()?.reduced(Reduction::Sum, &is_reduced)?.log()? + peaks)?.without(&is_reduced, keeps)
    }

    /// `exp(x) / sum(exp(x))`. Where all are minus infinity, it gives zeros.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.along(axis, |x| x.map(Op::Softmax, DType::F32))
    }

    /// The logarithm of [`Self::softmax`], which stays finite where that underflows.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        let (x, is_reduced) = (self.current(), self.marked(Some(&[axis]))?);
        let lowered = (&x - x.peaks(&is_reduced))?;
        &lowered - lowered.exp()?.reduced(Reduction::Sum, &is_reduced)?.log()
    }

    /// The running sum. That of integers or booleans is I64.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        refuse_u64("cumsum", &[self])?;
        let dtype = if self.dtype().is_real() { DType::F32 } else { DType::I64 };
        self.astype(dtype)?.along(axis, |x| x.map(Op::Cumsum, dtype))
    }

    /// The I32 positions of the elements, from the smallest to the largest. Equal ones keep their order, and NaN comes last.
    pub fn argsort(&self, axis: isize) -> Result<Self> {
        self.ranked(self.len(axis)?, axis, false)
    }

    /// The `count` largest elements along an axis, the largest first, and their I32 positions.
    pub fn top_k(&self, count: usize, axis: isize) -> Result<(Self, Self)> {
        let x = self.current();
        let positions = x.ranked(count, axis, true)?;
        Ok((x.take_along_axis(&positions, axis)?, positions))
    }

    /// The first `count` positions of [`Self::argsort`], or of its counterpart that starts with the largest.
    pub fn ranked(&self, count: usize, axis: isize, descending: bool) -> Result<Self> {
        refuse_u64("sorting", &[self])?;
        let len = self.len(axis)?;
        ensure!(count <= len, OutOfRange: "axis {axis} of {self:?} does not have {count} elements");
        ensure!(len <= 1 << 31, Unsupported: "a position along axis {axis} of {self:?} is no i32");
        self.along(axis, |x| {
            Self::derive(Op::Rank { descending }, &[&x], DType::I32, [&x.shape()[..x.axes() - 1], &[count]].concat())
        })
    }
}
