//! Reads and writes parts of rows as floats, whatever their type and stride.

use bytemuck::Pod;

use super::{RawView, Row, Strided, View, ViewMut};
use crate::dtype::{FromFloat, ToFloat};
use crate::error::Result;
use crate::kernel::claims;

/// Bytes of strided elements that are gathered for one call of a converter. It holds a block of any type.
const GATHERED: usize = 1024;

impl<A> Strided<A> {
    pub fn decoder(&self) -> Result<ToFloat> {
        self.dtype().decoder().ok_or_else(|| error!(Unsupported: "{} cannot be read as floats", self.layout))
    }

    pub fn encoder(&self) -> Result<FromFloat> {
        let unwritable = || error!(Unsupported: "{} cannot be written by an op; use ggml_quantize_chunk", self.layout);
        self.dtype().encoder().ok_or_else(unwritable)
    }
}

impl View<'_> {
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
}

impl ViewMut<'_> {
    /// Converts `source` into part of a row, from element `start`. A quantized part is whole blocks.
    #[inline]
    pub fn write(&mut self, row: Row, start: usize, source: &[f32]) -> Result<()> {
        // SAFETY: the view is borrowed exclusively.
        unsafe { self.raw().write(row, start, source) }
    }
}

impl RawView {
    /// [`Self::address`] for elements that the task is about to write.
    #[inline]
    pub(in crate::kernel) fn claim(&self, row: Row, start: usize, len: usize) -> *mut u8 {
        let (address, dtype) = (self.address(row, start, len), self.dtype());
        claims::note(address, self.layout.strides[0], dtype.block_bytes(), dtype.blocks(len));
        address
    }

    /// Converts `source` into part of a row, from element `start`. A quantized part is whole blocks.
    ///
    /// # Safety
    /// The elements exist, and no other task uses them.
    pub(in crate::kernel) unsafe fn write(&self, row: Row, start: usize, source: &[f32]) -> Result<()> {
        let (encode, dtype, stride) = (self.encoder()?, self.dtype(), self.layout.strides[0]);
        if source.is_empty() {
            return Ok(());
        }
        let mut target = self.claim(row, start, source.len());
        if self.layout.has_contiguous_rows() {
            // SAFETY: the caller's promise, and the elements are adjacent.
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
pub(in crate::kernel) unsafe fn move_strided(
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
