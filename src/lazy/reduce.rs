//! Reductions, and the other functions of a whole axis.

use std::ops::RangeFull;

use super::Tensor;
use super::arithmetic::refuse_integers;
use super::sealed::Sealed;
use crate::error::Result;
use crate::layers::{self, Reduction, floats};
use crate::ops::Placement::New;
use crate::ops::sort::{SortOrder, argsort};
use crate::ops::{legal, reduce, softmax};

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
    /// The sum.
    sum => Sum,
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
    pub(crate) fn reduce(&self, reduction: Reduction, axes: Option<&[isize]>, keeps: bool) -> Result<Self> {
        if matches!(reduction, Reduction::Sum | Reduction::Max | Reduction::Min) {
            refuse_integers(name_of(reduction), &[self])?;
        }
        let mut is_reduced = [axes.is_none(); 4];
        for &axis in axes.unwrap_or_default() {
            let was_named = std::mem::replace(&mut is_reduced[self.dim(self.axis(axis)?)], true);
            ensure!(!was_named, "axis {axis} of {self:?} is named twice");
        }
        let len = |axis| if is_reduced[self.dim(axis)] { keeps.then_some(1) } else { Some(self.shape()[axis]) };
        let shape: Vec<_> = (0..self.axes()).filter_map(len).collect();
        self.map(name_of(reduction), &shape, move |ctx, a| layers::reduce(ctx, reduction, a, is_reduced))
    }

    /// `exp(x) / sum(exp(x))`. Where all are minus infinity, it gives zeros.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.along(axis, |x| x.map("softmax", x.shape(), |ctx, a| softmax::soft_max(ctx, floats(ctx, a)?, New)))
    }

    /// The logarithm of [`Self::softmax`], which stays finite where that underflows.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.along(axis, |x| x.map("log_softmax", x.shape(), layers::log_soft_max))
    }

    /// The running sum.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        refuse_integers("cumsum", &[self])?;
        self.along(axis, |x| {
            x.map("cumsum", x.shape(), |ctx, a| reduce::cumsum(ctx, legal::contiguous(ctx, floats(ctx, a)?)?))
        })
    }

    /// The I32 positions of the elements, from the smallest to the largest.
    pub fn argsort(&self, axis: isize) -> Result<Self> {
        self.along(axis, |x| {
            x.map("argsort", x.shape(), |ctx, a| argsort(ctx, legal::contiguous(ctx, floats(ctx, a)?)?, SortOrder::Asc))
        })
    }
}
