//! Changes of shape and type.

use super::node::{blame, checked_shape};
use super::{DType, Tensor};
use crate::dtype::Type;
use crate::error::Result;
use crate::layers::{converted, repeated};
use crate::ops::{repeat, view};

/// The operation that `matmul` looks through, to find a weight as it is stored.
pub(super) const TRANSPOSE: &str = "transpose";

/// The shape that all of `tensors` broadcast to.
pub(super) fn broadcast(operation: &str, tensors: &[&Tensor]) -> Result<Vec<usize>> {
    let shape = tensors.iter().try_fold(Vec::new(), |shape, tensor| joint_shape(&shape, tensor.shape()));
    let advice = "counted from the last axis, lengths must be equal or 1";
    shape.ok_or_else(|| blame(operation, tensors, error!("the shapes do not broadcast: {advice}")))
}

pub(super) fn joint_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let len = |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let joint = |from_end| match (len(a, from_end), len(b, from_end)) {
        (1, len) | (len, 1) => Some(len),
        (a, b) => (a == b).then_some(a),
    };
    (0..a.len().max(b.len())).rev().map(joint).collect()
}

/// # Shapes and types
///
/// A negative axis counts from the end.
impl Tensor {
    pub(super) fn axis(&self, axis: isize) -> Result<usize> {
        let found = if axis < 0 { self.axes().checked_add_signed(axis) } else { Some(axis as usize) };
        found.filter(|&found| found < self.axes()).ok_or_else(|| error!(OutOfRange: "{self:?} has no axis {axis}"))
    }

    /// ggml's number for an axis.
    pub(super) fn dim(&self, axis: usize) -> usize {
        self.axes() - 1 - axis
    }

    /// The length of an axis.
    pub fn len(&self, axis: isize) -> Result<usize> {
        Ok(self.shape()[self.axis(axis)?])
    }

    /// The values in another type. Floats are cut towards zero to become integers.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.current());
        }
        let block = dtype.0.block_len();
        ensure!(dtype.0.encoder().is_some(), Unsupported: "{self:?} cannot be converted to {dtype}");
        let fits = self.shape().last().unwrap_or(&1).is_multiple_of(block);
        ensure!(fits, "the last axis of {self:?} must be a multiple of {block} to become {dtype}");
        self.map("astype", self.shape(), move |ctx, a| converted(ctx, a, dtype.0))
    }

    /// Only whole rows of a quantized tensor can be moved, so it is decoded for anything else.
    pub(super) fn unquantized(&self) -> Result<Self> {
        if self.dtype().0.is_quantized() { self.astype(DType::F32) } else { Ok(self.clone()) }
    }

    /// The same elements in the same order. One length may be -1, to be worked out.
    pub fn reshape<L: TryInto<isize>>(&self, shape: impl IntoIterator<Item = L>) -> Result<Self> {
        let wanted: Vec<isize> = shape.into_iter().map(|len| len.try_into().unwrap_or(isize::MAX)).collect();
        let known =
            wanted.iter().filter(|&&len| len != -1).try_fold(1usize, |n, &len| n.checked_mul(len.try_into().ok()?));
        let missing = match wanted.iter().filter(|&&len| len == -1).count() {
            0 => known.filter(|&known| known == self.elements()),
            1 => known.filter(|&known| known > 0 && self.elements().is_multiple_of(known)).map(|n| self.elements() / n),
            _ => None,
        };
        let missing = missing.ok_or_else(|| error!("{self:?} cannot be reshaped to {wanted:?}"))?;
        self.with_shape(&wanted.iter().map(|&len| len.try_into().unwrap_or(missing)).collect::<Vec<_>>())
    }

    pub(super) fn with_shape(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.current());
        }
        let source = if shape.last() == self.shape().last() { self.clone() } else { self.unquantized()? };
        source.map("reshape", shape, |_, a| Ok(a))
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        let order = axes.iter().map(|&axis| self.axis(axis)).collect::<Result<Vec<_>>>()?;
        let is_complete = order.len() == self.axes() && (0..self.axes()).all(|axis| order.contains(&axis));
        ensure!(is_complete, "{axes:?} must name each axis of {self:?} once");
        self.in_order(&order)
    }

    pub(super) fn in_order(&self, order: &[usize]) -> Result<Self> {
        if order.is_sorted() {
            return Ok(self.current());
        }
        let mut places = [0, 1, 2, 3];
        order.iter().enumerate().for_each(|(new, &old)| places[self.dim(old)] = self.dim(new) as i32);
        let shape: Vec<_> = order.iter().map(|&axis| self.shape()[axis]).collect();
        self.map(TRANSPOSE, &shape, move |ctx, a| {
            view::permute(ctx, if a.dtype().is_quantized() { converted(ctx, a, Type::F32)? } else { a }, places)
        })
    }

    /// Swaps two axes.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let mut order: Vec<_> = (0..self.axes()).collect();
        order.swap(self.axis(first)?, self.axis(second)?);
        self.in_order(&order)
    }

    /// Repeats the axes of length 1, and adds outer axes.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let fits = joint_shape(self.shape(), shape).is_some_and(|joint| joint == shape);
        ensure!(fits, "{self:?} cannot be broadcast to {shape:?}");
        let target = checked_shape(shape)?;
        self.unquantized()?.map("broadcast_to", shape, move |ctx, a| repeated(ctx, a, target))
    }

    /// Joins tensors along an axis. If their types differ, integers give I32 and anything else F32.
    pub fn concatenate(tensors: &[&Self], axis: isize) -> Result<Self> {
        // Halving copies each element only as often as the count has bits.
        let [a, b] = match tensors {
            [] => bail!("there are no tensors to concatenate"),
            [only] => return only.axis(axis).map(|_| (*only).clone()),
            _ => <[_; 2]>::from(tensors.split_at(tensors.len() / 2)).map(|half| Self::concatenate(half, axis)),
        };
        let (a, b) = (a?.unquantized()?, b?.unquantized()?);
        let (axis, mut shape) = (a.axis(axis)?, a.shape().to_vec());
        let fit = a.axes() == b.axes() && (0..a.axes()).all(|other| other == axis || shape[other] == b.shape()[other]);
        ensure!(fit, "{a:?} and {b:?} cannot be concatenated: they may differ only along axis {axis}");
        shape[axis] += b.shape()[axis];
        let widest = if a.is_integer() && b.is_integer() { Type::I32 } else { Type::F32 };
        let (dtype, dim) = (if a.dtype() == b.dtype() { a.dtype().0 } else { widest }, a.dim(axis) as i32);
        Self::derive("concatenate", &[&a, &b], &shape, move |ctx, sources| {
            repeat::concat(ctx, converted(ctx, sources[0], dtype)?, converted(ctx, sources[1], dtype)?, dim)
        })
    }

    /// Applies `change` with `axis` as the last axis.
    pub(super) fn along(&self, axis: isize, change: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        change(self.transpose(axis, -1)?)?.transpose(axis, -1)
    }
}
