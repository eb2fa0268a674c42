//! Reads and writes any bytes of interleaved weights, as if they lay in plain rows.

use std::ffi::c_void;
use std::ops::Range;

use super::weights::{BlockParts, STRIP};
use crate::dtype::Type;
use crate::tensor::TensorRef;

/// Adjacent strips. An access touches no bytes but its own, so threads may write different parts of one strip.
#[derive(Clone, Copy)]
pub struct Strips {
    pub(super) start: *mut u8,
    pub(super) dtype: Type,
    pub(super) row_bytes: usize,
}

// SAFETY: it is only an address, and the functions that use it are unsafe.
unsafe impl Sync for Strips {}

impl Strips {
    /// What `extra` holds in a tensor whose rows are interleaved.
    pub fn mark() -> *mut c_void {
        static MARK: u8 = 0;
        (&raw const MARK).cast_mut().cast()
    }

    /// Whether `tensor` lies in interleaved weights.
    #[inline]
    pub fn holds(tensor: TensorRef) -> bool {
        tensor.base().extra() == Self::mark()
    }

    /// Whether `tensor` consists of whole strips of its base, and so can be read if that is interleaved.
    pub fn are_whole_in(tensor: TensorRef) -> bool {
        let (layout, base) = (tensor.layout(), tensor.base().layout());
        let strip_bytes = (STRIP * base.strides[1]).max(1);
        let offset = tensor.view_src().map_or(0, |_| tensor.view_offset());
        (layout.dtype, layout.shape[0], layout.strides[1]) == (base.dtype, base.shape[0], base.strides[1])
            && layout.shape[1].is_multiple_of(STRIP)
            && [offset, layout.strides[2], layout.strides[3]].iter().all(|bytes| bytes.is_multiple_of(strip_bytes))
    }

    /// Those of an interleaved tensor's base, and the tensor's offset in them.
    pub fn of(tensor: TensorRef) -> (Self, usize) {
        let base = tensor.base();
        let strips = Self { start: base.data(), dtype: base.dtype(), row_bytes: base.strides()[1] };
        (strips, tensor.data().addr() - base.data().addr())
    }

    /// # Safety
    /// The bytes exist, and nothing writes them meanwhile.
    pub unsafe fn read(self, offset: usize, plain: &mut [u8]) {
        let target = plain.as_mut_ptr();
        // SAFETY: the caller's promise.
        self.for_pieces(offset..offset + plain.len(), |stored, at, len| unsafe { copy(stored, target.add(at), len) });
    }

    /// # Safety
    /// The bytes exist, and nothing else uses them meanwhile.
    pub unsafe fn write(self, offset: usize, plain: &[u8]) {
        let source = plain.as_ptr();
        // SAFETY: the caller's promise.
        self.for_pieces(offset..offset + plain.len(), |stored, at, len| unsafe { copy(source.add(at), stored, len) });
    }

    /// Shows `visit` each piece of `bytes` that is stored together: its address, its offset in `bytes` and its length.
    #[inline]
    fn for_pieces(self, bytes: Range<usize>, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let Self { start, dtype, row_bytes } = self;
        let (parts, block_bytes) = (BlockParts::of(dtype), dtype.block_bytes());
        for row in bytes.start / row_bytes..bytes.end.div_ceil(row_bytes) {
            let (lane, row_start) = (row % STRIP, row * row_bytes);
            let within = bytes.start.saturating_sub(row_start)..row_bytes.min(bytes.end - row_start);
            for block in within.start / block_bytes..within.end.div_ceil(block_bytes) {
                let stored = start.wrapping_add((row - lane) * row_bytes + block * STRIP * block_bytes);
                let mut piece = |plain_at: usize, stored_at: usize, len: usize| {
                    let plain = row_start + block * block_bytes + plain_at;
                    let (from, to) = (plain.max(bytes.start), (plain + len).min(bytes.end));
                    if from < to {
                        visit(stored.wrapping_add(stored_at + from - plain), from - bytes.start, to - from);
                    }
                };
                piece(parts.odd_at, lane * parts.odd_bytes, parts.odd_bytes);
                for word in 0..parts.words {
                    piece(parts.words_at + 4 * word, STRIP * parts.odd_bytes + 4 * (word * STRIP + lane), 4);
                }
            }
        }
    }
}

/// Most pieces are words, which need no call.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller passes `len` bytes on each side.
    unsafe {
        match len {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
