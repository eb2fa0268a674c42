//! Multiplies plain rows as they lie by a column or two, and transposes only their scales and products.
//!
//! The rows that share a vector are far apart, so that each lane reads one long stream of memory.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::super::engine::{Pace, Tile};
use super::super::weights::{BlockParts, STRIP};
use super::super::{CACHE_WAY_BYTES, SLICE};
use super::blocks::InRows;
use super::formats::Format;
use super::multiplier::Multiplier;
use super::rows::{ROOM, interleave_words, request_turns};
use super::scheme::{GROUP, On, SchemeType, Sink};
use crate::error::Result;
use crate::kernel::{Path, Scratch};
use crate::simd::vector::{BYTES, Vector};
use crate::simd::{opaque, prefetch};

/// Multiplies `strips` times 16 rows by the tile's `COLUMNS`.
///
/// # Safety
/// The tile's weights are rows that lie `row_stride` bytes apart, and its inputs and sums are valid for the columns of all strips.
pub unsafe fn multiply<V: Vector, F: Format, const COLUMNS: usize>(
    tile: &Tile,
    row_stride: usize,
    mut strips: usize,
) -> Result<()> {
    if COLUMNS == 1 { Path::AlongRows } else { Path::AlongRowsByTwo }.note();
    let (mut tile, mut quants) = (*tile, Scratch::<[[i8; SLICE]; COLUMNS]>::new(tile.depth.div_ceil(SLICE))?);
    V::enter(
        #[inline(always)]
        || {
            for (slice, quants) in quants.iter_mut().enumerate() {
                for column in 0..COLUMNS {
                    let record = tile.inputs.wrapping_add(slice * tile.slice_stride + column * tile.column_stride);
                    // SAFETY: the caller's promise.
                    quants[column] = unsafe { On::<V, F::Scheme>::SCHEME.quants(record) };
                }
            }
        },
    );
    while strips > 0 {
        let rows = stream_rows(strips, row_stride);
        // SAFETY: the caller's promise.
        unsafe { multiply_streams::<V, F, COLUMNS>(&tile, &quants, row_stride, rows) };
        tile.weights = tile.weights.wrapping_add((STRIP * rows).wrapping_mul(row_stride));
        (tile.sums, strips) = (tile.sums.wrapping_add(STRIP * rows * COLUMNS), strips - rows);
    }
    Ok(())
}

/// The rows in a stream: as many as keep the 16 streams from crowding into a few sets of L1.
fn stream_rows(most: usize, row_stride: usize) -> usize {
    const GAP: usize = 3 * BYTES;
    let is_apart = |bytes: usize| (GAP..=CACHE_WAY_BYTES - GAP).contains(&(bytes % CACHE_WAY_BYTES));
    (1..=most).rfind(|&rows| is_apart(rows * row_stride) && is_apart(2 * rows * row_stride)).unwrap_or(1)
}

/// Each lane takes `rows` consecutive rows.
///
/// # Safety
/// As for [`multiply`] with `rows` strips. `quants` has the inputs' bytes for each slice.
unsafe fn multiply_streams<V: Vector, F: Format, const COLUMNS: usize>(
    tile: &Tile,
    quants: &[[[i8; SLICE]; COLUMNS]],
    row_stride: usize,
    rows: usize,
) {
    V::enter(
        #[inline(always)]
        move || {
            let Tile { weights, depth, inputs, slice_stride, sums, .. } = *tile;
            let (len, block_bytes, parts) =
                const { (F::TYPE.block_len(), F::TYPE.block_bytes(), BlockParts::of(F::TYPE)) };
            let (stride, row_bytes, exact) = (rows * row_stride, depth / len * block_bytes, &mut [V::zero(); COLUMNS]);
            for offset in (0..Ahead::<F>::LEAD).step_by(BYTES) {
                (0..STRIP).for_each(|lane| prefetch::to_l2(weights.wrapping_add(lane * stride + offset)));
            }
            // The scales are gathered a block early, so that they have reached the cache when they are loaded.
            let mut rooms = MaybeUninit::<[[V; ROOM]; 2]>::uninit();
            let mut scales = rooms.as_mut_ptr().cast::<u8>().wrapping_add(BYTES - STRIP * parts.odd_bytes);
            let mut next_scales = scales.wrapping_add(ROOM * BYTES);
            // SAFETY: the caller's promise, and a room holds a block of each row.
            let mut first = unsafe { Ahead::<F>::start::<V>(weights, stride, scales, 0) };
            (0..4).for_each(|_| first.copy_odd_fields());
            for row in 0..rows {
                let (totals, mut at) = (&mut [V::zero(); COLUMNS], weights.wrapping_add(row * row_stride));
                let (end, next_row) =
                    (at.wrapping_add(row_bytes), weights.wrapping_add((row + 1).min(rows - 1) * row_stride));
                for (slice, quants) in quants.iter().enumerate() {
                    let records = inputs.wrapping_add(slice * slice_stride);
                    for index in 0..(depth - slice * SLICE).min(SLICE) / len {
                        let after = at.wrapping_add(block_bytes);
                        // SAFETY: as above, and `scales` has those of the blocks at `at`.
                        let (block, prefetch) = unsafe {
                            let next = if after == end { next_row } else { after };
                            (
                                InRows::<F>::new(at, stride, scales),
                                Ahead::<F>::start::<V>(next, stride, next_scales, index),
                            )
                        };
                        let multiplier = Multiplier { records, exact, totals, prefetch, scheme: PhantomData };
                        F::decode(block, index * len / GROUP, &mut Along { quants, multiplier });
                        (at, scales, next_scales) = (opaque(after), next_scales, scales);
                    }
                }
                for column in 0..COLUMNS {
                    for (own, total) in (row..).step_by(rows).zip(totals[column].floats()) {
                        // SAFETY: the caller's promise.
                        unsafe { sums.add((own / STRIP * COLUMNS + column) * STRIP + own % STRIP).write(total) };
                    }
                }
            }
        },
    )
}

struct Along<'a, V, F: Format, const COLUMNS: usize> {
    quants: &'a [[i8; SLICE]; COLUMNS],
    multiplier: Multiplier<'a, V, On<V, F::Scheme>, Ahead<F>, COLUMNS>,
}

impl<V: Vector, F: Format, const COLUMNS: usize> Sink<V> for Along<'_, V, F, COLUMNS> {
    #[inline(always)]
    fn group(&mut self, index: usize, scales: [V; 2], weights: impl Fn(usize) -> V) {
        self.multiplier.prefetch.quarter = 0;
        let mut inputs = [V::zero(); COLUMNS];
        for column in 0..COLUMNS {
            let quants = &self.quants[column].as_chunks::<GROUP>().0[index];
            // SAFETY: a group is as long as a side.
            inputs[column] = unsafe { V::load_sides([quants.as_ptr().cast(); 2]) };
        }
        self.multiplier.along_rows(
            index,
            inputs,
            scales,
            weights,
            inlined!(|weights, inputs| partial_sums::<V, F>(weights, inputs)),
        );
    }

    #[inline(always)]
    fn finish(&mut self, factors: [V; 2], minimums: impl Fn(usize) -> V) {
        self.multiplier.finish(factors, minimums);
    }
}

/// AVX2 multiplies signed bytes by taking the magnitudes of one operand and moving its signs to the other. All rows share
/// the inputs, so taking theirs is done only once.
#[inline(always)]
fn partial_sums<V: Vector, F: Format>(weights: V, inputs: V) -> V {
    if const { !On::<V, F::Scheme>::SCHEME.halves } {
        return weights.add_products(inputs, V::zero());
    }
    let pairs = if F::NEGATABLE { inputs.dot_byte_pairs(weights) } else { weights.dot_byte_pairs(inputs) };
    pairs.dot_halves(V::splat(0x0001_0001))
}

/// Gathers the scales of the next blocks, and requests later ones from memory. It advances four times in a group, since the
/// vector units would have nothing to do during a burst of this work.
struct Ahead<F> {
    stride: usize,
    /// The first odd field that has not been copied, its place, and its row.
    field: *const u8,
    place: *mut u8,
    row: usize,
    request: *const u8,
    /// Of the present group.
    quarter: usize,
    format: PhantomData<F>,
}

impl<F: Format> Ahead<F> {
    const PARTS: BlockParts = BlockParts::of(F::TYPE);
    /// How far each stream is requested.
    const LEAD: usize = F::TYPE.block_bytes() + 5 * BYTES;
    const TURNS: usize = request_turns(F::TYPE);
    const LINES: usize = F::TYPE.block_bytes().div_ceil(BYTES);
    const REQUESTS_IN_GROUP: usize = STRIP * GROUP / F::TYPE.block_len() / Self::TURNS * Self::LINES;

    /// Interleaves the [`Format::SCALE_WORDS`]. The odd fields follow while the first group is multiplied.
    ///
    /// # Safety
    /// Each of 16 rows has a block from `blocks` on, and `scales` is aligned room for them, as long as this lives.
    #[inline(always)]
    unsafe fn start<V: Vector>(blocks: *const u8, stride: usize, scales: *mut u8, turn: usize) -> Self {
        for &first in const { F::SCALE_WORDS }.unwrap_or_default() {
            // SAFETY: the caller's promise.
            unsafe { interleave_words::<V, F>(opaque(blocks), stride, first, scales) };
        }
        let request = blocks.wrapping_add(Self::LEAD + turn % Self::TURNS * (STRIP / Self::TURNS) * stride);
        let field = blocks.wrapping_add(Self::PARTS.odd_at);
        Self { stride, field, place: scales, row: 0, request, quarter: 0, format: PhantomData }
    }

    /// Of the next four rows. The stores are volatile, or else the compiler would join the fields on the vector units.
    #[inline(always)]
    fn copy_odd_fields(&mut self) {
        if Self::PARTS.odd_bytes == 0 || self.row == STRIP {
            return;
        }
        for later in 0..4 {
            let (from, row) = (self.field.wrapping_add(later * self.stride), self.row + later);
            // SAFETY: the promise to `start`.
            unsafe {
                match Self::PARTS.odd_bytes {
                    1 => self.place.add(row).write_volatile(from.read()),
                    _ => self.place.cast::<u16>().add(row).write_volatile(from.cast::<u16>().read_unaligned()),
                }
            }
        }
        (self.field, self.row) = (opaque(self.field.wrapping_add(4 * self.stride)), self.row + 4);
    }
}

impl<F: Format> Pace for Ahead<F> {
    #[inline(always)]
    fn advance(&mut self) {
        self.copy_odd_fields();
        for request in self.quarter * Self::REQUESTS_IN_GROUP / 4..(self.quarter + 1) * Self::REQUESTS_IN_GROUP / 4 {
            prefetch::to_l2(self.request.wrapping_add(request % Self::LINES * BYTES));
            if (request + 1) % Self::LINES == 0 {
                self.request = opaque(self.request.wrapping_add(self.stride));
            }
        }
        self.quarter += 1;
    }
}
