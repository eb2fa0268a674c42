//! Changes of shape and type.

use super::node::{blame, checked_count};
use super::op::{Op, View};
use super::{DType, Tensor};
use crate::array::Span;
use crate::error::Result;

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

    /// The length of an axis.
    pub fn len(&self, axis: isize) -> Result<usize> {
        Ok(self.shape()[self.axis(axis)?])
    }

    /// The values in another type. A float is cut towards zero to become an integer, and gives the nearest end of a type that
    /// cannot hold it. An integer wraps.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.current());
        }
        let (stored, block) = (dtype.stored(), dtype.stored().block_len());
        ensure!(block == 1 || stored.encoder().is_some(), Unsupported: "{self:?} cannot be converted to {dtype}");
        let fits = self.shape().last().unwrap_or(&1).is_multiple_of(block);
        ensure!(fits, "the last axis of {self:?} must be a multiple of {block} to become {dtype}");
        self.map(Op::Cast, dtype)
    }

    /// The same values in memory of their own. A view is otherwise read through its source at each use, so this pays for
    /// one that is used often, such as a transposed weight.
    pub fn contiguous(&self) -> Result<Self> {
        let source = self.unquantized()?;
        source.map(Op::Cast, source.dtype())
    }

    /// Only whole rows of a quantized tensor can be moved, so it is decoded for anything else.
    pub(super) fn unquantized(&self) -> Result<Self> {
        if self.dtype().is_quantized() { self.map(Op::View(View::Decode), DType::F32) } else { Ok(self.clone()) }
    }

    fn view(&self, view: View, shape: Vec<usize>, keeps_rows: bool) -> Result<Self> {
        let source = if keeps_rows { self.clone() } else { self.unquantized()? };
        Self::derive(Op::View(view), &[&source], source.dtype(), shape)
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
        self.view(View::Reshape, shape.to_vec(), shape.last() == self.shape().last())
    }

    /// Adds an axis of length 1, which is then axis `axis`.
    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        let place = if axis < 0 { (self.axes() + 1).checked_add_signed(axis) } else { Some(axis as usize) };
        let place = place.filter(|&place| place <= self.axes());
        let (before, after) =
            self.shape().split_at(place.ok_or_else(|| error!(OutOfRange: "{self:?} has no axis {axis}"))?);
        self.with_shape(&[before, &[1], after].concat())
    }

    /// Adds outer axes of length 1, until there are so many.
    pub(super) fn with_axes(&self, axes: usize) -> Result<Self> {
        self.with_shape(&[&vec![1; axes - self.axes()], self.shape()].concat())
    }

    /// The spans lie inside the axes.
    pub(super) fn spanned(&self, spans: Vec<Span>, shape: Vec<usize>) -> Result<Self> {
        if shape == self.shape() && spans.iter().all(|span| span.step == 1) {
            return Ok(self.current());
        }
        let keeps_rows = shape.last() == self.shape().last() && spans.iter().all(|span| span.step > 0);
        self.view(View::Slice(spans), shape, keeps_rows)
    }

    /// `len` positions of one axis.
    pub(super) fn along_span(&self, axis: usize, span: Span, len: usize) -> Result<Self> {
        let (mut spans, mut shape) = (vec![Span::WHOLE; self.axes()], self.shape().to_vec());
        (spans[axis], shape[axis]) = (span, len);
        self.spanned(spans, shape)
    }

    /// A range of one axis.
    pub fn narrow(&self, axis: isize, range: std::ops::Range<usize>) -> Result<Self> {
        let fits = range.start <= range.end && range.end <= self.len(axis)?;
        ensure!(fits, OutOfRange: "the range {range:?} is outside axis {axis} of {self:?}");
        self.along_span(self.axis(axis)?, Span::from(range.start), range.len())
    }

    /// Reverses an axis.
    pub fn flip(&self, axis: isize) -> Result<Self> {
        let len = self.len(axis)?;
        self.along_span(self.axis(axis)?, Span { start: len.saturating_sub(1), step: -1 }, len)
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
        self.view(View::Permute(order.to_vec()), order.iter().map(|&axis| self.shape()[axis]).collect(), false)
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
        if shape == self.shape() { Ok(self.current()) } else { self.view(View::Broadcast, shape.to_vec(), false) }
    }

    /// NumPy's `repeat`: each position of an axis so many times in a row.
    pub fn repeat(&self, times: usize, axis: isize) -> Result<Self> {
        self.repeated(times, self.axis(axis)?, 1)
    }

    /// A whole axis so many times in a row.
    pub fn tile(&self, times: usize, axis: isize) -> Result<Self> {
        self.repeated(times, self.axis(axis)?, 0)
    }

    /// The copies run along a new axis: before `axis`, or with an `offset` of 1 after it.
    fn repeated(&self, times: usize, axis: usize, offset: usize) -> Result<Self> {
        let (mut shape, (outer, inner)) = (self.shape().to_vec(), self.shape().split_at(axis + offset));
        shape[axis] = shape[axis].saturating_mul(times);
        checked_count(&shape)?;
        let [outer, inner] = [outer, inner].map(|part| part.iter().product());
        self.with_shape(&[outer, 1, inner])?.broadcast_to(&[outer, times, inner])?.with_shape(&shape)
    }

    /// Joins tensors along an axis. If their types differ, the result has one that holds them all.
    pub fn concatenate(tensors: &[&Self], axis: isize) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| error!("there are no tensors to concatenate"))?;
        let (axis, mut shape, mut dtype) = (first.axis(axis)?, first.shape().to_vec(), first.dtype());
        shape[axis] = 0;
        for other in tensors {
            let fit =
                other.axes() == shape.len() && (0..shape.len()).all(|at| at == axis || shape[at] == other.shape()[at]);
            ensure!(fit, "{first:?} and {other:?} cannot be concatenated: they may differ only along axis {axis}");
            (shape[axis], dtype) = (shape[axis].saturating_add(other.shape()[axis]), dtype.joined(other.dtype()));
        }
        let kept = tensors.iter().filter(|tensor| tensor.shape()[axis] > 0 || shape[axis] == 0);
        match &kept.map(|tensor| tensor.astype(dtype)).collect::<Result<Vec<_>>>()?[..] {
            [only] => Ok(only.clone()),
            parts => Self::derive(Op::Concat(axis), &parts.iter().collect::<Vec<_>>(), dtype, shape),
        }
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(tensors: &[&Self], axis: isize) -> Result<Self> {
        let parts = tensors.iter().map(|tensor| tensor.expand_dims(axis)).collect::<Result<Vec<_>>>()?;
        Self::concatenate(&parts.iter().collect::<Vec<_>>(), axis)
    }

    /// Zeroes the elements of each matrix above a diagonal. 0 is the main one, and 1 the next above it.
    pub fn tril(&self, diagonal: i64) -> Result<Self> {
        self.diagonals()?.less_equal(diagonal)?.select(self, self.zero()?)
    }

    /// Zeroes the elements of each matrix below a diagonal.
    pub fn triu(&self, diagonal: i64) -> Result<Self> {
        self.diagonals()?.greater_equal(diagonal)?.select(self, self.zero()?)
    }

    fn diagonals(&self) -> Result<Self> {
        Self::arange(0..self.len(-1)?)? - Self::arange(0..self.len(-2)?)?.expand_dims(1)?
    }

    /// A scalar of the type that this tensor's elements are moved in.
    pub(super) fn zero(&self) -> Result<Self> {
        let dtype = self.dtype().joined(self.dtype());
        Self::from_bytes(dtype, &[], &[0; 8][..dtype.size()])
    }

    /// Applies `change` with `axis` as the last axis.
    pub(super) fn along(&self, axis: isize, change: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        change(self.transpose(axis, -1)?)?.transpose(axis, -1)
    }
}
