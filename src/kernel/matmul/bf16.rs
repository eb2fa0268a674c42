//! Products of BF16 weights and inputs that are rounded to BF16, on CPUs that multiply two such pairs at once.

use std::ops::Range;

use super::SLICE;
use super::engine::{Engine, Packing, Strip, Tile};
use super::outer::OuterKernel;
use super::weights::STRIP;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::view::move_strided;
use crate::kernel::{Path, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{self, BYTES, Selector, Vector};

const RECORD_BYTES: usize = 2 * SLICE;
/// Bytes of each row that are transposed at once: four words.
const PIECE: usize = 16;

pub struct Bf16Engine {
    transpose: unsafe fn(*const u8, usize, &mut [u8]),
    outer: OuterKernel,
}

impl Bf16Engine {
    pub fn new(weights: View, level: Level) -> Option<Self> {
        struct Kernels;
        impl Selector for Kernels {
            type Output = Bf16Engine;
            fn with<V: Vector>(self) -> Bf16Engine {
                Bf16Engine { transpose: transpose::<V>, outer: OuterKernel::new::<V, true>() }
            }
        }
        let suits = weights.dtype() == Type::BF16 && weights.layout.has_contiguous_rows() && level.has_bf16_products();
        suits.then(|| vector::select_for_floats(level, Kernels))
    }
}

impl Engine for Bf16Engine {
    fn path(&self, _: bool, _: bool) -> Path {
        Path::Bf16Panels
    }

    fn packing(&self) -> Packing {
        Packing { record_bytes: RECORD_BYTES, kind: Some(*b"bf16") }
    }

    fn pack(&self, values: &[f32], record: &mut [u8]) {
        let (filled, padding) = record.split_at_mut(2 * values.len());
        Type::BF16.encoder().expect("floats can be stored")(values, filled);
        padding.fill(0);
    }

    fn panel_size(&self) -> (usize, usize) {
        (1, STRIP * RECORD_BYTES)
    }

    fn prefetches(&self, depth: usize, columns: usize, _: bool) -> usize {
        self.outer.prefetches(depth.div_ceil(2), columns)
    }

    fn takes_twins(&self) -> bool {
        self.outer.takes_twins
    }

    fn is_direct(&self, _: usize) -> bool {
        false
    }

    unsafe fn multiply_directly(&self, _: &Strip, _: &mut Tile) -> Result<()> {
        unreachable!("no product is direct")
    }

    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()> {
        let (rows, count, bytes) = (strip.rows.narrowed(0, depth.clone()), strip.rows.shape()[1], 2 * depth.len());
        let (stride, padded) = (rows.layout.strides[1], bytes.next_multiple_of(PIECE));
        let panel = &mut panel[..STRIP * padded];
        if (count, bytes) == (STRIP, padded) {
            // SAFETY: the strip has 16 rows of this length.
            unsafe { (self.transpose)(rows.data, stride, panel) };
            return Ok(());
        }
        let mut staged = Scratch::filled(0u8, panel.len())?;
        // SAFETY: the strip has `count` rows of `bytes`, and the scratch 16 of `padded`.
        unsafe {
            move_strided(rows.data, stride, staged.as_mut_ptr(), padded, bytes, count);
            (self.transpose)(staged.as_ptr(), padded, panel);
        }
        Ok(())
    }

    unsafe fn multiply(&self, tile: &mut Tile) {
        // SAFETY: the caller's promise, and `new` has checked the level. An odd depth is padded on both sides.
        unsafe { self.outer.multiply(tile, tile.depth.div_ceil(2)) }
    }
}

/// Fills `panel` with a vector for each word of 16 rows that are `stride` bytes apart.
unsafe fn transpose<V: Vector>(rows: *const u8, stride: usize, panel: &mut [u8]) {
    V::enter(
        #[inline(always)]
        move || {
            for (index, vectors) in panel.chunks_exact_mut(STRIP * PIECE).enumerate() {
                // SAFETY: the caller passes rows that fill the panel.
                unsafe {
                    let words = V::load_columns(rows.add(PIECE * index), stride);
                    unroll!(word in [0, 1, 2, 3] { words[word].store(vectors.as_mut_ptr().add(BYTES * word)) });
                }
            }
        },
    )
}
