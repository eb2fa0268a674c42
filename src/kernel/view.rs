//! Host memory under a layout: what kernels read and write.

use std::ops::Range;

use bytemuck::Pod;

use super::claims;
use super::matmul::Weights;
use crate::dtype::{FromFloat, ToFloat, Type};
use crate::error::Result;
use crate::tensor::{Layout, Shape, TensorRef};

/// A row's index along dimensions 1, 2 and 3.
pub type Row = [usize; 3];

/// Bytes of strided elements that are gathered for one call of a converter. It holds a block of any type.
const GATHERED: usize = 1024;

/// Valid while its node is being computed. Tasks may share one, as long as no element is written by two of them, or
/// read by one while another writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub(super) data: *mut u8,
    pub(super) layout: Layout,
}

// SAFETY: the type's rule for sharing.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    /// The tensor must lie in host memory.
    #[inline]
    pub fn of(tensor: TensorRef) -> Result<Self> {
        ensure!(
            !Weights::is_interleaved(tensor),
            Unsupported: "{tensor} lies in a repacking buffer, so it can only be the first operand of a matrix product"
        );
        Self::of_stored(tensor)
    }

    #[inline]
    pub(super) fn of_stored(tensor: TensorRef) -> Result<Self> {
        let (data, layout) = (tensor.data(), tensor.layout());
        ensure!(!data.is_null() || layout.is_empty(), "{tensor} has no data; allocate it before computing");
        ensure!(
            !layout.dtype.is_quantized() || layout.has_whole_blocks(),
            Unsupported: "{tensor} is permuted across its quantized blocks; cast it to f32 before permuting"
        );
        Ok(Self { data, layout })
    }

    /// Lends `values` to `body` as a contiguous tensor, for it to read.
    pub fn over<T: super::Element, R>(values: &[T], shape: Shape, body: impl FnOnce(View) -> R) -> R {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        body(Self { data: values.as_ptr().cast_mut().cast(), layout: Layout::packed(T::TYPE, shape) })
    }

    /// Lends `values` to `body` as a contiguous tensor, for it to read and write.
    pub fn over_mut<T: super::Element, R>(values: &mut [T], shape: Shape, body: impl FnOnce(View) -> R) -> R {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        body(Self { data: values.as_mut_ptr().cast(), layout: Layout::packed(T::TYPE, shape) })
    }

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
    pub(super) fn touches(&self, addresses: Range<usize>) -> bool {
        let own = self.addresses();
        own.start.max(addresses.start) < own.end.min(addresses.end)
    }

    /// Whether the spans meet, even if the elements interleave without meeting.
    #[inline]
    pub fn overlaps(&self, other: View) -> bool {
        self.touches(other.addresses())
    }

    /// Whether each element of one view lies exactly on the same element of the other.
    #[inline]
    pub fn is_same_memory(&self, other: View) -> bool {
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

    /// The view whose dimension `i` is this one's dimension `order[i]`. Quantized rows stay rows.
    pub fn reordered(self, order: [usize; 4]) -> Self {
        assert!((0..4).all(|dim| order.contains(&dim)) && (order[0] == 0 || !self.dtype().is_quantized()));
        Self { layout: self.layout.reordered(order), ..self }
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(self, shape: Shape) -> Option<Self> {
        Some(Self { layout: self.layout.reshaped(shape)?, ..self })
    }

    /// Another layout over this view's span, from byte `offset`. Strides of zero repeat elements.
    pub fn window(self, layout: Layout, offset: usize) -> Result<Self> {
        ensure!(
            layout.is_empty() || offset.saturating_add(layout.span()) <= self.layout.span(),
            OutOfRange: "{layout} at offset {offset} reaches outside the {} bytes of {}", self.layout.span(), self.layout
        );
        Ok(Self { data: self.data.wrapping_add(offset), layout })
    }

    /// The indices of rows `numbers`, counted with dimension 1 fastest.
    #[inline]
    pub fn rows(&self, numbers: Range<usize>) -> impl Iterator<Item = Row> + use<> {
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
    pub(super) fn for_pieces(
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
    pub(super) fn address(&self, row: Row, start: usize, len: usize) -> *mut u8 {
        let Layout { dtype, shape, strides } = &self.layout;
        assert!(start + len <= shape[0] && row[0] < shape[1] && row[1] < shape[2] && row[2] < shape[3]);
        let offset = dtype.blocks(start) * strides[0] + row[0] * strides[1] + row[1] * strides[2] + row[2] * strides[3];
        self.data.wrapping_add(offset)
    }

    /// [`Self::address`] for elements that the task is about to write.
    #[inline]
    pub(super) fn claim(&self, row: Row, start: usize, len: usize) -> *mut u8 {
        let (address, dtype) = (self.address(row, start, len), self.dtype());
        claims::note(address, self.layout.strides[0], dtype.block_bytes(), dtype.blocks(len));
        address
    }

    /// Whether every row is a slice of `f32` as it lies.
    #[inline]
    pub(super) fn has_plain_rows(&self) -> bool {
        let [_, s1, s2, s3] = self.layout.strides;
        self.dtype() == Type::F32
            && self.layout.has_contiguous_rows()
            && (self.data.addr() | s1 | s2 | s3).is_multiple_of(4)
            && !self.data.is_null()
    }

    /// One element of a type that is `T`.
    #[inline]
    pub fn get<T: super::Element>(&self, index: usize, row: Row) -> T {
        assert_eq!(self.dtype(), T::TYPE);
        // SAFETY: the element exists and has this type.
        unsafe { self.address(row, index, 1).cast::<T>().read_unaligned() }
    }

    pub fn decoder(&self) -> Result<ToFloat> {
        self.dtype().decoder().ok_or_else(|| error!(Unsupported: "{} cannot be read as floats", self.layout))
    }

    pub fn encoder(&self) -> Result<FromFloat> {
        let unwritable = || error!(Unsupported: "{} cannot be written by an op; use ggml_quantize_chunk", self.layout);
        self.dtype().encoder().ok_or_else(unwritable)
    }

    /// Converts part of a row, from element `start`, into `target`. A quantized part is whole blocks.
    pub fn read(&self, row: Row, start: usize, target: &mut [f32]) -> Result<()> {
        let (decode, dtype, stride) = (self.decoder()?, self.dtype(), self.layout.strides[0]);
        if target.is_empty() {
            return Ok(());
        }
        let mut source = self.address(row, start, target.len());
        if self.layout.has_contiguous_rows() {
            // SAFETY: the elements exist and are adjacent.
            decode(unsafe { std::slice::from_raw_parts(source, dtype.row_bytes(target.len())) }, target);
            return Ok(());
        }
        let mut gathered = [0u64; GATHERED / 8];
        for piece in target.chunks_mut(GATHERED / dtype.block_bytes() * dtype.block_len()) {
            let (blocks, size) = (dtype.blocks(piece.len()), dtype.block_bytes());
            let bytes = &mut bytemuck::bytes_of_mut(&mut gathered)[..blocks * size];
            // SAFETY: both sides hold `blocks` blocks.
            unsafe { move_strided(source, stride, bytes.as_mut_ptr(), size, size, blocks) };
            decode(bytes, piece);
            source = source.wrapping_add(blocks * stride);
        }
        Ok(())
    }

    /// Converts `source` into part of a row, from element `start`. A quantized part is whole blocks.
    pub fn write(&self, row: Row, start: usize, source: &[f32]) -> Result<()> {
        let (encode, dtype, stride) = (self.encoder()?, self.dtype(), self.layout.strides[0]);
        if source.is_empty() {
            return Ok(());
        }
        let mut target = self.claim(row, start, source.len());
        if self.layout.has_contiguous_rows() {
            // SAFETY: the elements exist and are adjacent, and are this task's to write.
            encode(source, unsafe { std::slice::from_raw_parts_mut(target, dtype.row_bytes(source.len())) });
            return Ok(());
        }
        let mut encoded = [0u64; GATHERED / 8];
        for piece in source.chunks(GATHERED / dtype.block_bytes() * dtype.block_len()) {
            let (blocks, size) = (dtype.blocks(piece.len()), dtype.block_bytes());
            let bytes = &mut bytemuck::bytes_of_mut(&mut encoded)[..blocks * size];
            encode(piece, bytes);
            // SAFETY: both sides hold `blocks` blocks.
            unsafe { move_strided(bytes.as_ptr(), size, target, stride, size, blocks) };
            target = target.wrapping_add(blocks * stride);
        }
        Ok(())
    }
}

/// Copies `count` items of `size` bytes, each side with its own stride.
///
/// # Safety
/// Both sides hold that many items, and they do not overlap.
#[inline]
pub(super) unsafe fn move_strided(
    from: *const u8,
    step: usize,
    to: *mut u8,
    to_step: usize,
    size: usize,
    count: usize,
) {
    #[inline(always)]
    unsafe fn each<T: Pod>(from: *const u8, step: usize, to: *mut u8, to_step: usize, count: usize) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe {
                to.add(index * to_step).cast::<T>().write_unaligned(from.add(index * step).cast::<T>().read_unaligned())
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match size {
            _ if step == size && to_step == size => to.copy_from_nonoverlapping(from, size * count),
            1 => each::<u8>(from, step, to, to_step, count),
            2 => each::<u16>(from, step, to, to_step, count),
            4 => each::<u32>(from, step, to, to_step, count),
            8 => each::<u64>(from, step, to, to_step, count),
            _ => (0..count).for_each(|i| to.add(i * to_step).copy_from_nonoverlapping(from.add(i * step), size)),
        }
    }
}

/// Rewrites views that are visited together, in any order, with as few and as long rows as their strides allow.
/// Every view's shape divides the first one's.
pub(super) fn merge_dimensions(views: &mut [View]) {
    let mut kept = 0;
    for dim in 1..4 {
        let (outer, inner) = (views[0].layout.shape[dim], views[0].layout.shape[kept]);
        let follows = |view: &View| {
            let Layout { shape, strides, .. } = view.layout;
            let run = view.layout.block_shape()[kept] * strides[kept];
            (shape[kept], shape[dim]) == (1, 1) || (shape[kept], shape[dim], strides[dim]) == (inner, outer, run)
        };
        if outer == 1 {
            continue;
        }
        let merges = inner > 1 && views.iter().all(follows);
        kept += usize::from(!merges && inner > 1);
        for View { layout: Layout { shape, strides, .. }, .. } in views.iter_mut() {
            let len = std::mem::replace(&mut shape[dim], 1);
            (shape[kept], strides[kept]) =
                if merges { (shape[kept] * len, strides[kept]) } else { (len, strides[dim]) };
        }
    }
}
