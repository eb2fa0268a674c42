//! Rounds inputs to 8 bits, for integer weights.
//!
//! A token's *record* is its integers, then the [`Terms`] of each *span*, which is what one integer sum covers, and last its
//! offset: the value that the integer 0 stands for.

use bytemuck::{Pod, Zeroable};

use super::PackedMatrix;
use super::tile::Kernels;
use crate::error::Result;
use crate::kernel::Exec;
use crate::simd::Level;
use crate::simd::vector::{self, LANES, Selector, Vector};

/// Sums of the products of more bytes could overflow an `i32`.
const MOST_DEPTH: usize = 1 << 16;
/// So could those of more 4-bit weights, in two halves of 16 bits.
const NARROW_SPAN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// To the range of each token, or where the weights have blocks, of each such block of it.
    Dynamic,
    /// To `scale * (integer - zero)`, for integers from -128 to 127.
    Fixed { scale: f32, zero: i8 },
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Terms {
    /// What the sum starts from, which takes away the offset of unsigned weights.
    pub start: i32,
    pub scale: f32,
    /// Minus the sum of the rounded inputs, for weights that have zero points.
    pub negated_sum: f32,
}

/// A form of rounded inputs. Products whose forms are equal can share them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Records {
    rounding: Rounding,
    level: Level,
    inputs: usize,
    depth: usize,
    block: usize,
    pub(super) span: usize,
    /// The integers have 16 bits, and each four are in the order 0, 2, 1, 3.
    in_halves: bool,
    /// How far the weights that the kernel multiplies exceed their values.
    excess: i32,
}

impl Records {
    /// `None` if the kernels cannot take such inputs for these weights.
    pub fn new(matrix: &PackedMatrix, rounding: Rounding) -> Option<Self> {
        let (&PackedMatrix { level, inputs, depth, block, bits, flip, .. }, kernels) =
            (matrix, Kernels::at(matrix.level));
        (bits < 32 && block <= MOST_DEPTH && (rounding == Rounding::Dynamic || block == depth)).then_some(())?;
        let span = match bits == 4 && kernels.has_narrow_sums {
            true if block == depth || block.is_multiple_of(NARROW_SPAN) => NARROW_SPAN.min(block),
            true => LANES,
            false => block,
        };
        let (in_halves, excess) = (bits == 8 && kernels.widens_bytes, (matrix.middle() ^ flip).into());
        Some(Self { rounding, level, inputs, depth, block, span, in_halves, excess })
    }

    pub(super) fn suit(&self, matrix: &PackedMatrix) -> bool {
        Self::new(matrix, self.rounding) == Some(*self)
    }

    pub(super) fn terms_at(&self) -> usize {
        self.depth << u8::from(self.in_halves)
    }

    /// The length of one.
    pub fn bytes(&self) -> usize {
        (self.terms_at() + self.depth.div_ceil(self.span) * size_of::<Terms>() + 4).next_multiple_of(LANES)
    }

    /// Blocks are rounded around 0, so theirs would be 0.
    pub(super) fn have_offsets(&self) -> bool {
        self.block == self.depth
    }

    /// That of the last of these records.
    #[inline(always)]
    pub(super) fn offset(records: &[u8]) -> f32 {
        f32::from_ne_bytes(*records.last_chunk().expect("there is a record"))
    }

    /// Makes the record of each row. NaN makes all of its token's results NaN, and unless the scale is fixed, so does infinity.
    pub fn fill(&self, exec: &Exec, rows: &[f32], records: &mut [u8]) -> Result<()> {
        exec.workers.for_chunks(records, self.bytes(), 2 * self.depth, |first, records| {
            let rows = &rows[first * self.inputs..];
            vector::select_for_floats(self.level, Job { form: *self, rows, records });
            Ok(())
        })
    }

    #[inline(always)]
    fn fill_one<V: Vector>(&self, row: &[f32], record: &mut [u8]) {
        let ((whole, rest), mut last) = (row.as_chunks::<LANES>(), [0.0; LANES]);
        if !rest.is_empty() {
            last[..rest.len()].copy_from_slice(rest);
        }
        let load = inlined!(|vector: usize| V::from_floats(whole.get(vector).unwrap_or(&last)));
        let (integers, terms) = record.split_at_mut(self.terms_at());
        let (terms, offset) = terms.split_at_mut(terms.len() - 4);
        let (mut terms, [least, most]) =
            (terms.chunks_exact_mut(size_of::<Terms>()), [-128.0, 127.0].map(V::splat_float));
        let (vectors, mut next) = (self.depth / LANES, 0);
        while next < vectors {
            let end = vectors.min(next + self.block / LANES);
            let (scale, zero) = match self.rounding {
                Rounding::Fixed { scale, zero } => (scale, f32::from(zero)),
                Rounding::Dynamic => {
                    let (mut low, mut high) = (V::zero(), V::zero());
                    for vector in next..end {
                        (low, high) = (load(vector).min_floats(low), load(vector).max_floats(high));
                    }
                    let below = V::zero().sub_floats(low);
                    if self.block == self.depth {
                        let below = below.largest_float();
                        let scale = (((f64::from(high.largest_float()) + f64::from(below)) / 255.0) as f32)
                            .max(f32::MIN_POSITIVE);
                        (scale, (below / scale).round_ties_even() - 128.0)
                    } else {
                        ((below.max_floats(high).largest_float() / 127.0).max(f32::MIN_POSITIVE), 0.0)
                    }
                }
            };
            while next < end {
                let (span, mut sums) = (next..end.min(next + self.span / LANES), V::zero());
                for vector in span.clone() {
                    let rounded = load(vector).div_floats(V::splat_float(scale)).round_floats();
                    let rounded = least.max_floats(most.min_floats(rounded.add_floats(V::splat_float(zero))));
                    sums = sums.add_floats(rounded);
                    let bytes = rounded.floats_to_i8();
                    if self.in_halves {
                        let words = V::from_words(&{
                            let mut words = [0; LANES];
                            words[..4].copy_from_slice(&bytemuck::cast::<_, [u32; 4]>(bytes));
                            words
                        });
                        let [even, odd] =
                            [words.shift_left(8).signed_high_bytes().floats(), words.signed_high_bytes().floats()];
                        let halves = [even[0], odd[0], even[1], odd[1], even[2], odd[2], even[3], odd[3]];
                        integers.as_chunks_mut::<{ 2 * LANES }>().0[vector] = bytemuck::cast(halves);
                    } else {
                        integers.as_chunks_mut::<LANES>().0[vector] = bytemuck::cast(bytes);
                    }
                }
                let sum = V::sum_each([sums; 4])[0];
                let own = Terms {
                    start: -self.excess * sum as i32,
                    scale: if sum.is_nan() { sum } else { scale },
                    negated_sum: scale * (zero * (span.len() * LANES) as f32 - sum),
                };
                terms.next().expect("each span has them").copy_from_slice(bytemuck::bytes_of(&own));
                next = span.end;
            }
            offset.copy_from_slice(&(-zero * scale).to_ne_bytes());
        }
    }
}

struct Job<'a> {
    form: Records,
    rows: &'a [f32],
    records: &'a mut [u8],
}

impl Selector for Job<'_> {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                let Self { form, rows, records } = self;
                for (row, record) in rows.chunks(form.inputs).zip(records.chunks_mut(form.bytes())) {
                    form.fill_one::<V>(row, record);
                }
            },
        )
    }
}
