//! The first operand of a product, as stored: in rows, or with its rows interleaved for the tuned kernels.
//!
//! Interleaving cuts a matrix into strips of 16 rows, and each strip into the blocks of its rows. The 16 blocks at one
//! place are stored together: first their odd fields, then their first 32-bit words, their second words, and so on. One
//! vector load then gives the same word of 16 rows. The size does not change, and neither does the place of a strip.

use std::ops::Range;

use super::Strips;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Dense, RawView, Row, Strided, View};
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

/// `V` is a [`Source`](crate::kernel::Source) in a kernel, and a [`View`] once it is safe from the node's writes.
#[derive(Clone, Copy)]
pub struct Weights<V> {
    pub(in crate::kernel) stored: V,
    pub(in crate::kernel) interleaved: bool,
}

impl<A> Weights<Strided<A>> {
    pub fn plain(stored: Strided<A>) -> Self {
        Self { stored, interleaved: false }
    }

    pub fn shape(&self) -> Shape {
        self.stored.shape()
    }

    pub fn stored(&self) -> &Strided<A> {
        &self.stored
    }
}

impl<V> Weights<V> {
    /// The same weights, or a copy of their bytes.
    pub fn stored_in<W>(&self, stored: W) -> Weights<W> {
        Weights { stored, interleaved: self.interleaved }
    }
}

impl Weights<RawView> {
    /// A tensor that may be a repacked weight.
    #[inline]
    pub fn of(tensor: TensorRef) -> Result<Self> {
        let interleaved = Strips::holds(tensor);
        ensure!(!interleaved || Strips::are_whole_in(tensor), Unsupported: "{tensor} cuts across repacked weights");
        Ok(Self { stored: RawView::of_stored(tensor)?, interleaved })
    }
}

impl<'a> Weights<View<'a>> {
    /// [`View::read`] for rows that may be interleaved.
    pub fn read(&self, row @ [i1, i2, i3]: Row, start: usize, target: &mut [f32]) -> Result<()> {
        if !self.interleaved {
            return self.stored.read(row, start, target);
        }
        let (decode, dtype, row_bytes) = (self.stored.decoder()?, self.stored.dtype(), self.stored.layout.strides[1]);
        let strip = self.stored.address([i1 - i1 % STRIP, i2, i3], 0, start + target.len());
        let (strips, mut restored) = (Strips { start: strip, dtype, row_bytes }, [0u64; 128]);
        let step = size_of_val(&restored) / dtype.block_bytes() * dtype.block_len();
        for (first, piece) in (start..).step_by(step).zip(target.chunks_mut(step)) {
            let bytes = &mut bytemuck::bytes_of_mut(&mut restored)[..dtype.row_bytes(piece.len())];
            // SAFETY: the weights are whole strips, and `address` has checked this one and the length of its rows.
            unsafe { strips.read(i1 % STRIP * row_bytes + dtype.row_bytes(first), bytes) };
            decode(bytes, piece);
        }
        Ok(())
    }

    /// Part of one matrix, as it is stored.
    pub(super) fn stored_rows(&self, [m2, m3]: [usize; 2], rows: Range<usize>) -> View<'a> {
        self.stored.narrowed(1, rows).narrowed(2, m2..m2 + 1).narrowed(3, m3..m3 + 1)
    }

    /// Part of one matrix in plain rows. For interleaved weights the part is whole strips.
    pub(super) fn rows(&self, matrix: [usize; 2], rows: Range<usize>) -> Result<Dense<'a>> {
        let stored = self.stored_rows(matrix, rows);
        if !self.interleaved {
            return Ok(Dense::lent(stored));
        }
        let (mut plain, bytes) = (Dense::temporary(stored.dtype(), stored.shape())?, stored.layout.span());
        // SAFETY: whole strips are contiguous, and the temporary has the same size.
        let (from, to) = unsafe {
            (
                std::slice::from_raw_parts(stored.data, bytes),
                std::slice::from_raw_parts_mut(plain.view_mut().data, bytes),
            )
        };
        restore_rows(stored.dtype(), stored.layout.strides[1], from, to);
        Ok(plain)
    }
}

/// Undoes the interleaving of whole strips.
fn restore_rows(dtype: Type, row_bytes: usize, interleaved: &[u8], plain: &mut [u8]) {
    let (parts, block_bytes) = (BlockParts::of(dtype), dtype.block_bytes());
    for (strip, rows) in interleaved.chunks(STRIP * row_bytes).zip(plain.chunks_mut(STRIP * row_bytes)) {
        for (at, blocks) in (0..).step_by(block_bytes).zip(strip.chunks(STRIP * block_bytes)) {
            let (odd, words) = blocks.split_at(STRIP * parts.odd_bytes);
            let vectors = words.as_chunks::<4>().0.as_chunks::<STRIP>().0;
            for lane in 0..STRIP {
                let block = &mut rows[lane * row_bytes + at..][..block_bytes];
                match parts.odd_bytes {
                    0 => {}
                    1 => block[parts.odd_at] = odd[lane],
                    _ => block[parts.odd_at..][..2].copy_from_slice(&odd[2 * lane..][..2]),
                }
                block[parts.words_at..]
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(vectors)
                    .for_each(|(to, from)| *to = from[lane]);
            }
        }
    }
}
