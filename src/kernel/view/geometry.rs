//! Where the elements of a view lie, and views of parts of them. Nothing here touches an element.

use std::ops::Range;

use super::{RawView, Row, Strided};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Layout, Shape};

impl<A> Strided<A> {
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn dtype(&self) -> Type {
        self.layout.dtype
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        self.layout.shape
    }

    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.layout.span())
    }

    #[inline]
    pub(in crate::kernel) fn touches(&self, addresses: Range<usize>) -> bool {
        let own = self.addresses();
        own.start.max(addresses.start) < own.end.min(addresses.end)
    }

    /// Whether the spans meet, even if the elements interleave without meeting.
    #[inline]
    pub fn overlaps<B>(&self, other: &Strided<B>) -> bool {
        self.touches(other.addresses())
    }

    /// Whether each element of one view lies exactly on the same element of the other.
    #[inline]
    pub fn is_same_memory<B>(&self, other: &Strided<B>) -> bool {
        let (a, b) = (&self.layout, &other.layout);
        self.data == other.data
            && a.shape == b.shape
            && (a.dtype.block_len(), a.dtype.block_bytes()) == (b.dtype.block_len(), b.dtype.block_bytes())
            && (0..4).all(|dim| a.strides[dim] == b.strides[dim] || a.shape[dim] == 1)
    }

    /// Part of one dimension; along dimension 0, whole blocks.
    pub fn narrowed(mut self, dim: usize, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.layout.shape[dim]);
        let block = if dim == 0 { self.dtype().block_len() } else { 1 };
        assert!(range.start.is_multiple_of(block) && range.len().is_multiple_of(block));
        self.data = self.data.wrapping_add(range.start / block * self.layout.strides[dim]);
        self.layout.shape[dim] = range.len();
        self
    }

    pub fn only_row(self, row: Row) -> Self {
        (1..4).fold(self, |view, dim| view.narrowed(dim, row[dim - 1]..row[dim - 1] + 1))
    }

    /// The view whose dimension `i` is this one's dimension `order[i]`. Quantized rows stay rows.
    pub fn reordered(self, order: [usize; 4]) -> Self {
        assert!((0..4).all(|dim| order.contains(&dim)) && (order[0] == 0 || !self.dtype().is_quantized()));
        Self { layout: self.layout.reordered(order), ..self }
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(self, shape: Shape) -> Option<Self> {
        Some(Self { layout: self.layout.reshaped(shape)?, ..self })
    }

    /// A larger shape, in which dimensions of one element repeat. `None` if another one differs.
    pub fn repeated_to(mut self, shape: Shape) -> Option<Self> {
        for dim in 0..4 {
            if self.layout.shape[dim] != shape[dim] {
                (self.layout.shape[dim] == 1).then_some(())?;
                (self.layout.shape[dim], self.layout.strides[dim]) = (shape[dim], 0);
            }
        }
        Some(self)
    }

    /// Another layout over this view's span, from byte `offset`. Strides of zero repeat elements.
    pub fn window(self, layout: Layout, offset: usize) -> Result<Self> {
        ensure!(
            layout.is_empty() || offset.saturating_add(layout.span()) <= self.layout.span(),
            OutOfRange: "{layout} at offset {offset} reaches outside the {} bytes of {}", self.layout.span(), self.layout
        );
        Ok(Self { data: self.data.wrapping_add(offset), layout, ..self })
    }

    /// The indices of rows `numbers`, counted with dimension 1 fastest.
    #[inline]
    pub fn rows(&self, numbers: Range<usize>) -> impl Iterator<Item = Row> + use<A> {
        let [_, n1, n2, _] = self.layout.shape.map(|len| len.max(1));
        let mut next = match numbers.start {
            0 => [0; 3],
            first => [first % n1, first / n1 % n2, first / n1 / n2],
        };
        numbers.map(move |_| {
            let row = next;
            next = match row {
                [i1, i2, i3] if i1 + 1 < n1 => [i1 + 1, i2, i3],
                [_, i2, i3] if i2 + 1 < n2 => [0, i2 + 1, i3],
                [_, _, i3] => [0, 0, i3 + 1],
            };
            row
        })
    }

    /// Cuts every row into pieces of up to `piece` elements, and visits those with the given numbers.
    #[inline]
    pub(in crate::kernel) fn for_pieces(
        &self,
        piece: usize,
        numbers: Range<usize>,
        mut visit: impl FnMut(Row, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let len = self.layout.shape[0];
        let per_row = len.div_ceil(piece);
        let (mut start, mut left) = (numbers.start % per_row * piece, numbers.len());
        for row in self.rows(numbers.start / per_row..numbers.end.div_ceil(per_row)) {
            while start < len && left > 0 {
                visit(row, start..len.min(start + piece))?;
                (start, left) = (start + piece, left - 1);
            }
            start = 0;
        }
        Ok(())
    }

    /// The row of this view that lands on `row` when it is repeated to a larger shape.
    #[inline]
    pub fn repeated_row(&self, row: Row) -> Row {
        let wrap = |index: usize, len: usize| match index < len {
            true => index,
            false if len == 1 => 0,
            false => index % len,
        };
        [wrap(row[0], self.layout.shape[1]), wrap(row[1], self.layout.shape[2]), wrap(row[2], self.layout.shape[3])]
    }

    /// The address of `len` elements from element `start` of a row, after checking that they exist.
    #[inline]
    pub(in crate::kernel) fn address(&self, row: Row, start: usize, len: usize) -> *mut u8 {
        let Layout { dtype, shape, strides } = &self.layout;
        assert!(start + len <= shape[0] && row[0] < shape[1] && row[1] < shape[2] && row[2] < shape[3]);
        let offset = dtype.blocks(start) * strides[0] + row[0] * strides[1] + row[1] * strides[2] + row[2] * strides[3];
        self.data.wrapping_add(offset)
    }

    /// Whether every row is a slice of `f32` as it lies.
    #[inline]
    pub(in crate::kernel) fn has_plain_rows(&self) -> bool {
        let [_, s1, s2, s3] = self.layout.strides;
        self.dtype() == Type::F32
            && self.layout.has_contiguous_rows()
            && (self.data.addr() | s1 | s2 | s3).is_multiple_of(4)
            && !self.data.is_null()
    }
}

/// Rewrites views that are visited together, in any order, with as few and as long rows as their strides allow.
/// Every view's shape divides the first one's.
pub(in crate::kernel) fn merge_dimensions(views: &mut [RawView]) {
    let mut kept = 0;
    for dim in 1..4 {
        let (outer, inner) = (views[0].layout.shape[dim], views[0].layout.shape[kept]);
        let follows = |view: &RawView| {
            let Layout { shape, strides, .. } = view.layout;
            let run = view.layout.block_shape()[kept] * strides[kept];
            (shape[kept], shape[dim]) == (1, 1) || (shape[kept], shape[dim], strides[dim]) == (inner, outer, run)
        };
        if outer == 1 {
            continue;
        }
        let merges = inner > 1 && views.iter().all(follows);
        kept += usize::from(!merges && inner > 1);
        for RawView { layout: Layout { shape, strides, .. }, .. } in views.iter_mut() {
            let len = std::mem::replace(&mut shape[dim], 1);
            (shape[kept], strides[kept]) =
                if merges { (shape[kept] * len, strides[kept]) } else { (len, strides[dim]) };
        }
    }
}
