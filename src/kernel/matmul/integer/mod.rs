//! Products of quantized weights and 8-bit inputs. The weights stay exact.
//!
//! Each format has one decoder, which feeds the multiplier directly for a single column and fills a panel for more.

mod formats;
mod panel;
mod scheme;

use std::marker::PhantomData;
use std::ops::Range;

use self::formats::{Block, Format, FormatSelector};
use self::scheme::{GROUP, Multiplier, On, Scheme, SchemeType, Sink};
use super::SLICE;
use super::engine::{Engine, Packing, Prefetch, Strip, Tile};
use super::weights::{BlockParts, STRIP};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::Scratch;
use crate::simd::Level;
use crate::simd::vector::{self, BYTES, Selector, Vector};

/// Slices in a panel: with the inputs that stream past, about half of L1.
const PANEL_SLICES: usize = 3;

/// The kernels of one format at one SIMD level.
#[derive(Clone, Copy)]
pub struct IntegerEngine {
    dtype: Type,
    scheme: Scheme,
    offset: i16,
    tile_columns: usize,
    pack: fn(&[f32], i16, &mut [u8]),
    interleave: unsafe fn(*const u8, usize, usize, *mut u8),
    unpack: unsafe fn(*const u8, usize, *mut u8),
    single: unsafe fn(&mut Tile),
    multiply: unsafe fn(&mut Tile),
}

impl IntegerEngine {
    pub fn new(dtype: Type, level: Level) -> Option<Self> {
        struct ForType(Type);
        struct ForVector<V>(PhantomData<V>);
        impl Selector for ForType {
            type Output = Option<IntegerEngine>;
            fn with<V: Vector>(self) -> Self::Output {
                formats::select(self.0, ForVector::<V>(PhantomData))
            }
        }
        impl<V: Vector> FormatSelector for ForVector<V> {
            type Output = IntegerEngine;
            fn with<F: Format>(self) -> Self::Output {
                IntegerEngine {
                    dtype: F::TYPE,
                    scheme: On::<V, F::Scheme>::SCHEME,
                    offset: if F::Scheme::SCHEME.whole_bytes { V::SIGNED_BIAS.into() } else { F::OFFSET },
                    tile_columns: panel::tile_columns::<V>(),
                    pack: scheme::pack::<V, On<V, F::Scheme>>,
                    interleave: interleave::<V, F>,
                    unpack: unpack::<V, F>,
                    single: single::<V, F>,
                    multiply: panel::multiply::<V, On<V, F::Scheme>>,
                }
            }
        }
        vector::select(level, ForType(dtype))
    }

    /// Interleaves whole strips of contiguous rows.
    pub fn interleave_rows(&self, row_bytes: usize, plain: &[u8], interleaved: &mut [u8]) {
        let strip_bytes = STRIP * row_bytes;
        for (rows, strip) in plain.chunks_exact(strip_bytes).zip(interleaved.chunks_exact_mut(strip_bytes)) {
            // SAFETY: both sides hold 16 rows of this many blocks.
            unsafe {
                (self.interleave)(rows.as_ptr(), row_bytes, row_bytes / self.dtype.block_bytes(), strip.as_mut_ptr())
            }
        }
    }

    /// Calls `body` with the interleaved blocks of part of a strip.
    #[inline]
    fn with_blocks(&self, strip: &Strip, depth: Range<usize>, body: impl FnOnce(*const u8)) -> Result<()> {
        let (start, bytes) = (self.dtype.row_bytes(depth.start), self.dtype.row_bytes(depth.len()));
        let (rows, count) = (strip.rows.data.cast_const(), strip.rows.shape()[1]);
        if strip.interleaved {
            body(rows.wrapping_add(STRIP * start));
            return Ok(());
        }
        let mut staged = Scratch::<u8>::new(2 * STRIP * bytes)?;
        let (blocks, padded) = staged.split_at_mut(STRIP * bytes);
        let (mut from, mut stride) = (rows.wrapping_add(start), strip.rows.layout.strides[1]);
        // SAFETY: the strip has `count` rows with this part, and both halves of the scratch have room for 16.
        unsafe {
            if count < STRIP {
                padded.fill(0);
                super::super::view::move_strided(from, stride, padded.as_mut_ptr(), bytes, bytes, count);
                (from, stride) = (padded.as_ptr(), bytes);
            }
            (self.interleave)(from, stride, self.dtype.blocks(depth.len()), blocks.as_mut_ptr());
        }
        body(blocks.as_ptr());
        Ok(())
    }
}

impl Engine for IntegerEngine {
    fn packing(&self) -> Packing {
        let Scheme { nested, scales, run, centered, minimums, .. } = self.scheme;
        let kind = [
            nested.into(),
            if minimums { scales as u8 } else { 0 },
            if centered { run as u8 } else { 0 },
            self.offset as u8,
        ];
        Packing { record_bytes: self.scheme.record_bytes(), kind: Some(kind) }
    }

    fn pack(&self, values: &[f32], record: &mut [u8]) {
        (self.pack)(values, self.offset, record);
    }

    fn panel_size(&self) -> (usize, usize) {
        (PANEL_SLICES, self.scheme.panel_slice_bytes())
    }

    fn prefetches(&self, depth: usize, columns: usize) -> usize {
        depth / GROUP * (columns / self.tile_columns + (columns % self.tile_columns).count_ones() as usize)
    }

    fn is_direct(&self, columns: usize) -> bool {
        columns == 1
    }

    unsafe fn multiply_directly(&self, strip: &Strip, tile: &mut Tile) -> Result<()> {
        // Plain rows are interleaved in pieces that stay in L1.
        let (depth, inputs) = (tile.depth, tile.inputs);
        let piece = if strip.interleaved { depth } else { PANEL_SLICES * SLICE };
        for start in (0..depth).step_by(piece) {
            self.with_blocks(strip, start..depth.min(start + piece), |blocks| {
                (tile.weights, tile.depth, tile.accumulate) = (blocks, piece.min(depth - start), start > 0);
                tile.inputs = inputs.wrapping_add(start / SLICE * tile.slice_stride);
                // SAFETY: the caller's promise, and these are the blocks for this depth.
                unsafe { (self.single)(tile) }
            })?;
        }
        Ok(())
    }

    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()> {
        assert!(panel.len() >= depth.len().div_ceil(SLICE) * self.scheme.panel_slice_bytes());
        // SAFETY: these are the blocks for this depth, and the panel has room for it.
        self.with_blocks(strip, depth.clone(), |blocks| unsafe {
            (self.unpack)(blocks, depth.len(), panel.as_mut_ptr())
        })
    }

    unsafe fn multiply(&self, tile: &mut Tile) {
        // SAFETY: the caller's promise.
        unsafe { (self.multiply)(tile) }
    }
}

/// Decodes `depth` weights of each row from `blocks`, calling `next_slice` after each slice.
#[inline(always)]
unsafe fn decode<V: Vector, F: Format, S: Sink<V>>(
    mut blocks: *const u8,
    depth: usize,
    sink: &mut S,
    next_slice: impl Fn(&mut S),
) {
    let (len, mut place) = (F::TYPE.block_len(), 0);
    for _ in 0..depth / len {
        // SAFETY: the caller has this many blocks.
        F::decode(unsafe { Block::new(blocks) }, place / GROUP, sink);
        (blocks, place) = (blocks.wrapping_add(STRIP * F::TYPE.block_bytes()), (place + len) % SLICE);
        if place == 0 {
            next_slice(sink);
        }
    }
}

unsafe fn unpack<V: Vector, F: Format>(blocks: *const u8, depth: usize, panel: *mut u8) {
    V::enter(
        #[inline(always)]
        || {
            let mut writer = panel::Writer::<F::Scheme> { slice: panel, scheme: PhantomData };
            let bytes = On::<V, F::Scheme>::SCHEME.panel_slice_bytes();
            // SAFETY: the caller passes the blocks and the panel for this depth.
            unsafe {
                decode::<V, F, _>(blocks, depth, &mut writer, |writer| writer.slice = writer.slice.wrapping_add(bytes))
            }
        },
    )
}

/// The tile's weights are interleaved blocks, and it has one column.
unsafe fn single<V: Vector, F: Format>(tile: &mut Tile) {
    V::enter(
        #[inline(always)]
        || {
            let Tile { weights, depth, inputs: records, slice_stride, sums, accumulate, prefetch, .. } = *tile;
            let prefetch = Prefetch::new(prefetch.next, STRIP * F::TYPE.block_bytes() * GROUP / F::TYPE.block_len());
            // SAFETY: the caller passes the blocks and the records for this depth, and a vector of sums.
            unsafe {
                let (exact, totals) =
                    (&mut [V::zero()], &mut [if accumulate { V::load(sums.cast()) } else { V::zero() }]);
                let mut sink =
                    Multiplier::<V, On<V, F::Scheme>, 1> { records, exact, totals, prefetch, scheme: PhantomData };
                decode::<V, F, _>(weights, depth, &mut sink, |sink| {
                    sink.records = sink.records.wrapping_add(slice_stride)
                });
                tile.prefetch.next = sink.prefetch.next;
                totals[0].store(sums.cast());
            }
        },
    )
}

/// Interleaves `blocks` blocks from each of 16 rows that are `stride` bytes apart.
unsafe fn interleave<V: Vector, F: Format>(rows: *const u8, stride: usize, blocks: usize, strip: *mut u8) {
    let (parts, block_bytes) = const { (BlockParts::of(F::TYPE), F::TYPE.block_bytes()) };
    V::enter(
        #[inline(always)]
        || {
            for block in 0..blocks {
                // SAFETY: the caller passes the rows and room for them.
                unsafe {
                    let (from, to) = (rows.add(block * block_bytes), strip.add(block * STRIP * block_bytes));
                    for row in 0..STRIP {
                        to.add(row * parts.odd_bytes)
                            .copy_from_nonoverlapping(from.add(row * stride + parts.odd_at), parts.odd_bytes);
                    }
                    for first in (0..parts.words).step_by(4) {
                        // The last four may overlap those before.
                        let first = first.min(parts.words - 4);
                        let columns = V::load_columns(from.add(parts.words_at + 4 * first), stride);
                        for (word, column) in (first..).zip(columns) {
                            column.store(to.add(STRIP * parts.odd_bytes + BYTES * word));
                        }
                    }
                }
            }
        },
    )
}
