//! The first operand of a product, as stored: in rows, or with its rows interleaved for the tuned kernels.
//!
//! Interleaving cuts a matrix into strips of 16 rows, and each strip into the blocks of its rows. The 16 blocks at one
//! place are stored together: first their odd fields, then their first 32-bit words, their second words, and so on. One
//! vector load then gives the same word of 16 rows. The size does not change, and neither does the place of a strip.

use std::ffi::c_void;
use std::ops::Range;

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Dense, View};
use crate::tensor::{Shape, TensorRef};

/// Rows that a vector holds.
pub const STRIP: usize = 16;

/// How a block divides into words, and one field of 0 to 2 bytes that is left over: always a scale.
#[derive(Clone, Copy)]
pub struct BlockParts {
    pub words: usize,
    pub words_at: usize,
    pub odd_bytes: usize,
    pub odd_at: usize,
}

impl BlockParts {
    pub const fn of(dtype: Type) -> Self {
        let (words, odd_bytes) = (dtype.block_bytes() / 4, dtype.block_bytes() % 4);
        match dtype {
            Type::Q3_K | Type::Q6_K | Type::TQ1_0 | Type::TQ2_0 => {
                Self { words, words_at: 0, odd_bytes, odd_at: 4 * words }
            }
            _ => Self { words, words_at: odd_bytes, odd_bytes, odd_at: 0 },
        }
    }
}

#[derive(Clone, Copy)]
pub struct Weights {
    pub(super) stored: View,
    pub(super) interleaved: bool,
}

impl Weights {
    /// What `extra` holds in a tensor whose rows are interleaved.
    pub fn interleaved_mark() -> *mut c_void {
        static MARK: u8 = 0;
        (&raw const MARK).cast_mut().cast()
    }

    #[inline]
    pub fn is_interleaved(tensor: TensorRef) -> bool {
        tensor.base().extra() == Self::interleaved_mark()
    }

    /// Whether `tensor` consists of whole strips of its base, and so can be read if that is interleaved.
    pub fn keeps_strips(tensor: TensorRef) -> bool {
        let (layout, base) = (tensor.layout(), tensor.base().layout());
        let strip_bytes = (STRIP * base.strides[1]).max(1);
        let offset = tensor.view_src().map_or(0, |_| tensor.view_offset());
        (layout.dtype, layout.shape[0], layout.strides[1]) == (base.dtype, base.shape[0], base.strides[1])
            && layout.shape[1].is_multiple_of(STRIP)
            && [offset, layout.strides[2], layout.strides[3]].iter().all(|bytes| bytes.is_multiple_of(strip_bytes))
    }

    pub fn plain(stored: View) -> Self {
        Self { stored, interleaved: false }
    }

    pub fn of(tensor: TensorRef) -> Result<Self> {
        let interleaved = Self::is_interleaved(tensor);
        ensure!(!interleaved || Self::keeps_strips(tensor), Unsupported: "{tensor} cuts across repacked weights");
        Ok(Self { stored: View::of_stored(tensor)?, interleaved })
    }

    pub fn shape(&self) -> Shape {
        self.stored.shape()
    }

    /// Part of one matrix, as it is stored.
    pub(super) fn stored_rows(&self, [m2, m3]: [usize; 2], rows: Range<usize>) -> View {
        self.stored.narrowed(1, rows).narrowed(2, m2..m2 + 1).narrowed(3, m3..m3 + 1)
    }

    /// Part of one matrix in plain rows. For interleaved weights the part is whole strips.
    pub(super) fn rows(&self, matrix: [usize; 2], rows: Range<usize>) -> Result<Dense> {
        let stored = self.stored_rows(matrix, rows);
        if !self.interleaved {
            return Ok(Dense::lent(stored));
        }
        let (plain, bytes) = (Dense::temporary(stored.dtype(), stored.shape())?, stored.layout.span());
        // SAFETY: whole strips are contiguous, and the temporary has the same size.
        let (from, to) = unsafe {
            (std::slice::from_raw_parts(stored.data, bytes), std::slice::from_raw_parts_mut(plain.view().data, bytes))
        };
        restore_rows(stored.dtype(), stored.layout.strides[1], from, to);
        Ok(plain)
    }
}

/// Undoes the interleaving of whole strips.
pub fn restore_rows(dtype: Type, row_bytes: usize, interleaved: &[u8], plain: &mut [u8]) {
    let (parts, block_bytes) = (BlockParts::of(dtype), dtype.block_bytes());
    for (strip, rows) in interleaved.chunks(STRIP * row_bytes).zip(plain.chunks_mut(STRIP * row_bytes)) {
        for (lane, row) in rows.chunks_mut(row_bytes).enumerate() {
            for (blocks, block) in strip.chunks(STRIP * block_bytes).zip(row.chunks_mut(block_bytes)) {
                let (odd, words) = blocks.split_at(STRIP * parts.odd_bytes);
                block[parts.odd_at..][..parts.odd_bytes]
                    .copy_from_slice(&odd[lane * parts.odd_bytes..][..parts.odd_bytes]);
                let own_words = words.as_chunks::<4>().0.iter().skip(lane).step_by(STRIP);
                block[parts.words_at..].as_chunks_mut().0.iter_mut().zip(own_words).for_each(|(to, from)| *to = *from);
            }
        }
    }
}
