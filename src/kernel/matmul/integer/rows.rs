//! Weights that lie in plain rows, as in a mapped file.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::super::SLICE;
use super::super::engine::{Pace, Prefetch, Streams, Tile, fastest_streams};
use super::super::weights::{BlockParts, STRIP};
use super::blocks::Interleaved;
use super::formats::Format;
use super::multiplier::Multiplier;
use super::scheme::{GROUP, On};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::Path;
use crate::simd::vector::{BYTES, Vector};
use crate::simd::{opaque, prefetch};

/// Room for the largest blocks of a strip at one place, and for aligning their words.
pub const ROOM: usize = (STRIP * Type::Q6_K.block_bytes()).div_ceil(BYTES) + 1;

/// About this many blocks share a cache line, so the rows take as many turns at being requested.
pub const fn request_turns(dtype: Type) -> usize {
    ((BYTES + 4) / dtype.block_bytes()).next_power_of_two()
}

/// Interleaves `blocks` blocks from each of 16 rows that are `stride` bytes apart.
///
/// # Safety
/// The rows have these blocks, and `strip` has room for them.
pub unsafe fn interleave<V: Vector, F: Format>(rows: *const u8, stride: usize, blocks: usize, strip: *mut u8) {
    V::enter(
        #[inline(always)]
        || {
            for at in (0..blocks).map(|block| block * F::TYPE.block_bytes()) {
                // SAFETY: the caller's promise.
                unsafe { interleave_block::<V, F>(rows.add(at), stride, strip.add(STRIP * at), inlined!(|| ())) };
            }
        },
    )
}

/// Calls `between` once for every four words.
#[inline(always)]
unsafe fn interleave_block<V: Vector, F: Format>(
    from: *const u8,
    stride: usize,
    to: *mut u8,
    mut between: impl FnMut(),
) {
    let parts = const { BlockParts::of(F::TYPE) };
    // SAFETY: the caller passes a block in each row, and room for them.
    unsafe {
        match parts.odd_bytes {
            1 => (0..STRIP).for_each(|row| to.add(row).write(from.add(parts.odd_at + row * stride).read())),
            2 => to.cast::<[u16; STRIP]>().write_unaligned(V::load_column_of_halves(from.add(parts.odd_at), stride)),
            _ => (),
        }
        // The last words may overlap those before.
        let eights = if V::MANY_REGISTERS && parts.words >= 8 { (parts.words + 3) / 8 } else { 0 };
        for first in (0..eights).map(|eight| (8 * eight).min(parts.words - 8)) {
            let columns = V::load_eight_columns(from.add(parts.words_at + 4 * first), stride);
            unroll!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
                columns[word / 4][word % 4].store(to.add(STRIP * parts.odd_bytes + BYTES * (first + word)));
            });
            between();
            between();
        }
        for first in (2 * eights..parts.words.div_ceil(4)).map(|four| (4 * four).min(parts.words - 4)) {
            interleave_words::<V, F>(from, stride, first, to);
            between();
        }
    }
}

/// Interleaves the four words from `first` of a block in each row.
///
/// # Safety
/// The rows have such a block, and `to` has room for all 16.
#[inline(always)]
pub unsafe fn interleave_words<V: Vector, F: Format>(from: *const u8, stride: usize, first: usize, to: *mut u8) {
    let parts = const { BlockParts::of(F::TYPE) };
    debug_assert!(first + 4 <= parts.words);
    // SAFETY: the caller's promise.
    unsafe {
        let columns = V::load_columns(from.add(parts.words_at + 4 * first), stride);
        unroll!(word in [0, 1, 2, 3] { columns[word].store(to.add(STRIP * parts.odd_bytes + BYTES * (first + word))) });
    }
}

/// Multiplies `strips` times 16 rows by `COLUMNS`. Each block is interleaved as it is needed, which leaves small ones in registers.
/// Meanwhile the memory after the rows is requested.
///
/// # Safety
/// The tile's weights are rows that lie `stride` bytes apart, and its inputs and sums are valid for the columns of all strips.
pub unsafe fn multiply<V: Vector, F: Format, const COLUMNS: usize>(
    tile: &Tile,
    stride: usize,
    strips: usize,
) -> Result<()> {
    if COLUMNS == 1 { Path::MappedRows } else { Path::MappedRowsBySeveral }.note();
    for first in (0..strips).map(|strip| strip * STRIP) {
        let (weights, sums) = (tile.weights.wrapping_add(first * stride), tile.sums.wrapping_add(first * COLUMNS));
        // SAFETY: the caller's promise.
        unsafe { multiply_strip::<V, F, COLUMNS>(&Tile { weights, sums, ..*tile }, stride) };
    }
    Ok(())
}

/// # Safety
/// As for [`multiply`] with one strip.
unsafe fn multiply_strip<V: Vector, F: Format, const COLUMNS: usize>(tile: &Tile, stride: usize) {
    let streams = fastest_streams();
    V::enter(
        #[inline(always)]
        move || {
            let Tile { weights, depth, inputs, slice_stride, sums, .. } = *tile;
            let (len, block_bytes, parts) =
                const { (F::TYPE.block_len(), F::TYPE.block_bytes(), BlockParts::of(F::TYPE)) };
            const { assert!(STRIP * F::TYPE.block_bytes() + BYTES <= ROOM * BYTES) };
            let step = (STRIP * block_bytes).div_ceil(parts.words.div_ceil(4) + len / GROUP);
            let (row_bytes, next_strip) = (depth / len * block_bytes, STRIP.wrapping_mul(stride));
            let first = Prefetch::new(weights.wrapping_add(next_strip), step);
            let mut prefetch = Streams::new(first, STRIP / streams * row_bytes, streams);
            let (exact, totals) = (&mut [V::zero(); COLUMNS], &mut [V::zero(); COLUMNS]);
            for index in 0..depth / len {
                let mut room = MaybeUninit::<[V; ROOM]>::uninit();
                // SAFETY: the caller's promise, and the room holds the blocks.
                let block = unsafe {
                    let (from, to) = (weights.add(index * block_bytes), room.as_mut_ptr().cast::<u8>());
                    let to = to.add(BYTES - STRIP * parts.odd_bytes);
                    interleave_block::<V, F>(from, stride, to, inlined!(|| prefetch.advance()));
                    Interleaved::<F>::new(to)
                };
                // Past the end of the rows, the next strip comes soon.
                let soon = (index + Soon::<V, F>::LEAD) * block_bytes;
                let soon = if soon < row_bytes { soon } else { next_strip.wrapping_add(soon - row_bytes) };
                let soon = Soon::<V, F>::new(weights.wrapping_add(soon), stride, index);
                let records = inputs.wrapping_add(index * len / SLICE * slice_stride);
                let mut sink = Multiplier::<V, On<V, F::Scheme>, _, COLUMNS> {
                    records,
                    exact,
                    totals,
                    prefetch: (prefetch, soon),
                    scheme: PhantomData,
                };
                F::decode(block, index * len % SLICE / GROUP, &mut sink);
                prefetch = sink.prefetch.0;
            }
            // SAFETY: the caller's promise, and sums are aligned.
            unsafe { sums.cast::<[V; COLUMNS]>().write(*totals) };
        },
    )
}

/// Brings a block of each row from L2 into L1, a part with each group. The CPU does not follow 16 streams by itself.
struct Soon<V, F> {
    /// The last byte of the next row's block.
    end: *const u8,
    stride: usize,
    types: PhantomData<(V, F)>,
}

impl<V: Vector, F: Format> Soon<V, F> {
    /// Elsewhere the arithmetic hides the wait.
    const PAYS: bool = V::MANY_REGISTERS && F::TYPE.block_bytes() > BYTES / 2;
    const TURNS: usize = request_turns(F::TYPE);
    /// In blocks.
    const LEAD: usize = 2 * Self::TURNS;

    #[inline(always)]
    fn new(blocks: *const u8, stride: usize, turn: usize) -> Self {
        let first_row = turn % Self::TURNS * (STRIP / Self::TURNS);
        Self { end: blocks.wrapping_add(first_row * stride + F::TYPE.block_bytes() - 1), stride, types: PhantomData }
    }
}

impl<V: Vector, F: Format> Pace for Soon<V, F> {
    #[inline(always)]
    fn advance(&mut self) {
        for _ in 0..const { if Self::PAYS { STRIP * GROUP / F::TYPE.block_len() / Self::TURNS } else { 0 } } {
            for line in 0..const { F::TYPE.block_bytes().div_ceil(BYTES) } {
                prefetch::to_l1(self.end.wrapping_sub(line * BYTES));
            }
            self.end = opaque(self.end.wrapping_add(self.stride));
        }
    }
}
