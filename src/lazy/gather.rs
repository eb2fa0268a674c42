//! Reading and writing at positions that a tensor lists.

use std::fmt;

use super::op::Op;
use super::shape::joint_shape;
use super::{DType, Operand, Tensor};
use crate::array::checks::Bounds;
use crate::array::indexing::Update;
use crate::error::Result;
use crate::sys::memory::try_collect;

/// # Listed positions
impl Tensor {
    /// These integers as positions that lie inside an axis. Known ones are checked now, and others when they are computed.
    pub(super) fn positions_in(
        &self,
        len: usize,
        wraps: bool,
        ignored: Option<i64>,
        place: fmt::Arguments,
    ) -> Result<Self> {
        ensure!(self.dtype().is_integer(), "positions in {place} must be integers, not {self:?}");
        ensure!(len > 0 || self.elements() == 0, OutOfRange: "any index is outside {place}");
        let bounds = Bounds { len, wraps, ignored, place: place.to_string().into() };
        let checked = self.map(Op::Positions(bounds), if len <= 1 << 31 { DType::I32 } else { DType::I64 })?;
        if self.is_known() {
            Self::eval(&[&checked])?;
        }
        Ok(checked)
    }

    /// The shape of the elements that lists of one shape select of the axes from `outer` on.
    fn selected_shape(&self, outer: usize, lists: &[Self]) -> Vec<usize> {
        [&self.shape()[..outer], lists[0].shape(), &self.shape()[outer + lists.len()..]].concat()
    }

    /// The lists are checked.
    pub(super) fn gathered(&self, outer: usize, lists: &[Self]) -> Result<Self> {
        let shape = self.selected_shape(outer, lists);
        if let ([ids], 0, 2.., true) = (lists, outer, self.axes(), self.dtype().is_quantized()) {
            return self
                .with_shape(&[self.shape()[0], self.shape()[1..].iter().product()])?
                .rows_at(ids)?
                .with_shape(&shape);
        }
        let whole = self.unquantized()?;
        Self::derive(Op::Gather { outer }, &[&whole].into_iter().chain(lists).collect::<Vec<_>>(), whole.dtype(), shape)
    }

    /// The rows of this matrix that checked positions name, as F32.
    pub(super) fn rows_at(&self, ids: &Self) -> Result<Self> {
        let has_op = (self.dtype().is_quantized() || self.dtype().stored().is_float()) && ids.dtype() == DType::I32;
        match has_op {
            true => Self::derive(Op::Rows, &[self, ids], DType::F32, [ids.shape(), &self.shape()[1..]].concat()),
            false => self.unquantized()?.gathered(0, std::slice::from_ref(ids))?.astype(DType::F32),
        }
    }

    /// The lists are checked, and `values` has an element for each that they select.
    pub(super) fn scattered(&self, outer: usize, lists: &[Self], values: &Self, update: Update) -> Result<Self> {
        let own = self.dtype();
        let dtype = if update == Update::Replace {
            own
        } else if own.is_real() {
            DType::F32
        } else {
            DType::I64
        };
        let (whole, values) =
            (self.astype(dtype)?, values.astype(dtype)?.with_shape(&self.selected_shape(outer, lists))?);
        let sources: Vec<_> = [&whole, &values].into_iter().chain(lists).collect();
        Self::derive(Op::Scatter { outer, update }, &sources, dtype, self.shape().to_vec())?.astype(own)
    }

    /// NumPy's `take`: the axis is replaced by those of `positions`.
    pub fn take(&self, positions: &Self, axis: isize) -> Result<Self> {
        let checked = positions.positions_in(self.len(axis)?, true, None, format_args!("axis {axis} of {self:?}"))?;
        self.gathered(self.axis(axis)?, &[checked])
    }

    /// A list for every axis: `positions` for one, and for the others each element's own position.
    fn lists_along(&self, positions: &Self, axis: isize) -> Result<Vec<Self>> {
        let (chosen, mut own) = (self.axis(axis)?, self.shape().to_vec());
        own[chosen] = 1;
        let shape = joint_shape(&own, positions.shape()).filter(|_| positions.axes() == self.axes());
        let shape =
            shape.ok_or_else(|| error!("{positions:?} must match {self:?} but for axis {axis}, or broadcast"))?;
        let list = |at: usize| match at == chosen {
            true => positions.positions_in(self.shape()[at], true, None, format_args!("axis {axis} of {self:?}")),
            false => Self::arange(0..own[at])?.with_shape(&[&own[at..=at], &vec![1; own.len() - at - 1]].concat()),
        };
        (0..self.axes()).map(|at| list(at)?.broadcast_to(&shape)).collect()
    }

    /// NumPy's `take_along_axis`, which is PyTorch's `gather`.
    pub fn take_along_axis(&self, positions: &Self, axis: isize) -> Result<Self> {
        self.unquantized()?.gathered(0, &self.lists_along(positions, axis)?)
    }

    /// A copy after NumPy's `put_along_axis`, which is PyTorch's `scatter`.
    pub fn put_along_axis(&self, positions: &Self, values: impl Operand, axis: isize, update: Update) -> Result<Self> {
        let lists = self.lists_along(positions, axis)?;
        self.unquantized()?.scattered(0, &lists, &values.into_tensor()?.broadcast_to(lists[0].shape())?, update)
    }

    /// Computes the values, and lists for each axis the I64 positions of those that are not zero.
    pub fn nonzero(&self) -> Result<Vec<Self>> {
        let truths = self.astype(DType::BOOL)?.to_bytes()?;
        let found = try_collect(truths.iter().enumerate().filter(|(_, truth)| **truth != 0).map(|(number, _)| number))?;
        let list = |axis: usize| {
            let inner: usize = self.shape()[axis + 1..].iter().product();
            Self::new(&try_collect(found.iter().map(|number| number / inner % self.shape()[axis]))?, &[found.len()])
        };
        (0..self.axes()).map(list).collect()
    }
}
