//! What a register tile does with its finished sums.

use crate::simd::prefetch;
use crate::simd::vector::{BYTES, Vector};

pub trait Ending: Copy {
    /// The same for tiles that start this many strips and columns later.
    fn moved(self, strips: usize, columns: usize) -> Self;

    /// `kept` is where the column keeps its sums.
    ///
    /// # Safety
    /// The ending is valid for this strip and column.
    unsafe fn put<V: Vector>(&self, strip: usize, column: usize, sums: V, kept: *mut u8);
}

/// Leaves them with the other sums.
#[derive(Clone, Copy)]
pub struct Keep;

impl Ending for Keep {
    #[inline(always)]
    fn moved(self, _: usize, _: usize) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn put<V: Vector>(&self, _: usize, _: usize, sums: V, kept: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { sums.store(kept) }
    }
}

/// Scales, adds a bias and an addend, clamps, and writes each column as a row of its own, in which the strips follow
/// each other. The next tile then hides the time of these stores.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The first row, and the bytes to the next.
    pub output: (*mut u8, usize),
    pub scale: (*const u8, usize),
    pub bias: (*const u8, usize),
    pub addend: Option<(*const u8, usize)>,
    pub bounds: [f32; 2],
}

impl Ending for Rows {
    #[inline(always)]
    fn moved(self, strips: usize, columns: usize) -> Self {
        let Self { output: (output, stride), scale, bias: (bias, bias_stride), addend, bounds } = self;
        Self {
            output: (output.wrapping_add(strips * BYTES + columns * stride), stride),
            scale: (scale.0.wrapping_add(columns * scale.1), scale.1),
            bias: (bias.wrapping_add(columns * bias_stride), bias_stride),
            addend: addend.map(|(addend, stride)| (addend.wrapping_add(strips * BYTES + columns * stride), stride)),
            bounds,
        }
    }

    #[inline(always)]
    unsafe fn put<V: Vector>(&self, strip: usize, column: usize, sums: V, _: *mut u8) {
        let Self { output, scale, bias, addend, bounds: [least, most] } = self.moved(strip, column);
        // SAFETY: the caller's promise.
        unsafe {
            // For a later tile. With many registers, the convolution requests whole rows ahead instead.
            if !V::MANY_REGISTERS {
                prefetch::to_write(output.0.wrapping_add(2 * BYTES));
            }
            let mut values = sums.mul_floats(V::splat_from(scale.0)).add_floats(V::splat_from(bias.0));
            if let Some((addend, _)) = addend {
                values = values.add_floats(V::load(addend));
            }
            V::splat_float(least).max_floats(V::splat_float(most).min_floats(values)).store(output.0)
        }
    }
}

/// Adds up to two terms to a product's columns, whose lanes are rows. Each place is the first column's, and the bytes to
/// the next.
#[derive(Clone, Copy)]
pub struct Addends {
    pub output: (*mut u8, usize),
    pub addends: [Option<(*const u8, usize)>; 2],
    /// Otherwise the results stay with the other sums, and the output is only requested from memory.
    pub writes: bool,
}

impl Ending for Addends {
    #[inline(always)]
    fn moved(self, strips: usize, columns: usize) -> Self {
        let offset = |stride: usize| (strips * BYTES).wrapping_add(columns.wrapping_mul(stride));
        let addend = |index: usize| self.addends[index].map(|(at, stride)| (at.wrapping_add(offset(stride)), stride));
        let (output, stride) = self.output;
        Self { output: (output.wrapping_add(offset(stride)), stride), addends: [addend(0), addend(1)], ..self }
    }

    #[inline(always)]
    unsafe fn put<V: Vector>(&self, strip: usize, column: usize, mut sums: V, kept: *mut u8) {
        let Self { output: (output, _), addends, writes } = self.moved(strip, column);
        // SAFETY: the caller's promise.
        unsafe {
            unroll!(index in [0, 1] {
                if let Some((addend, _)) = addends[index] {
                    sums = sums.add_floats(V::load(addend));
                }
            });
            prefetch::to_write(output);
            sums.store(if writes { output } else { kept })
        }
    }
}
