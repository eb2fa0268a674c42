//! Functions of a whole row: running sums and sorting. And random numbers.

use std::ffi::CStr;

use super::operand::{typed, typed_mut};
use super::{DType, Operand};
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel, Scratch};
use crate::layers::random;
use crate::sys::memory::try_with_capacity;

/// The running sums of contiguous rows, of F32 or I64.
pub struct Cumsum {
    pub dtype: DType,
    pub len: usize,
}

impl OwnKernel for Cumsum {
    fn name(&self) -> &'static CStr {
        c"RUNNING_SUM"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let row_bytes = self.len * self.dtype.size();
        exec.workers.for_chunks(output, row_bytes, 8 * self.len, |first, output| {
            for (row, sums) in inputs[0][first * row_bytes..].chunks(row_bytes).zip(output.chunks_mut(row_bytes)) {
                let (mut float, mut integer) = (0f64, 0i64);
                match self.dtype {
                    DType::F32 => typed::<f32>(row).iter().zip(typed_mut(sums)).for_each(|(&term, sum)| {
                        float += f64::from(term);
                        *sum = float as f32;
                    }),
                    _ => typed::<i64>(row).iter().zip(typed_mut(sums)).for_each(|(&term, sum)| {
                        integer = integer.wrapping_add(term);
                        *sum = integer;
                    }),
                }
            }
            Ok(())
        })
    }
}

/// The I32 positions of each row's first `count` elements in sorted order. Equal elements keep their order, and NaN
/// counts as the largest.
pub struct Rank {
    pub rows: Operand,
    pub len: usize,
    pub count: usize,
    pub descending: bool,
}

/// An integer that is ordered as the float is.
#[inline(always)]
fn sort_key(value: f32) -> i64 {
    let size = i64::from(value.to_bits() & 0x7fff_ffff);
    if value.is_nan() {
        i64::MAX
    } else if value < 0.0 {
        -size
    } else {
        size
    }
}

impl Rank {
    /// Keeps only the keys that may still be among the first, so that a few out of many take one pass.
    fn rank<T: Copy>(&self, row: &[T], key_of: impl Fn(T) -> i64, kept: &mut Vec<(i64, i32)>, positions: &mut [i32]) {
        const PIECE: usize = 64;
        let (mut bound, flip) = (None, -i64::from(self.descending));
        let key_of = |value: &T| key_of(*value) ^ flip;
        kept.clear();
        for (first, piece) in (0..).step_by(PIECE).zip(row.chunks(PIECE)) {
            if bound.is_some_and(|bound| vectorized! { piece.iter().map(key_of).fold(i64::MAX, i64::min) } >= bound) {
                continue;
            }
            for (position, key) in (first..).zip(piece.iter().map(key_of)) {
                if bound.is_none_or(|bound| key < bound) {
                    kept.push((key, position));
                    if kept.len() == 2 * self.count + 32 {
                        bound = Some(kept.select_nth_unstable(self.count - 1).1.0);
                        kept.truncate(self.count);
                    }
                }
            }
        }
        kept.sort_unstable();
        positions.iter_mut().zip(kept).for_each(|(position, kept)| *position = kept.1);
    }
}

impl OwnKernel for Rank {
    fn name(&self) -> &'static CStr {
        c"RANK"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (len, is_integer) = (self.len, self.rows.dtype.is_integer());
        exec.workers.for_chunks(typed_mut(output), self.count, 8 * len + 64 * self.count, |first, output| {
            let (mut room, mut kept) = (Scratch::<i64>::new(len)?, try_with_capacity(len.min(2 * self.count + 32))?);
            for (row, positions) in (first..).zip(output.chunks_mut(self.count)) {
                if is_integer {
                    self.rank(self.rows.integers(inputs[0], row * len, &mut room), |key| key, &mut kept, positions);
                } else {
                    let values =
                        self.rows.floats(inputs[0], row * len, &mut bytemuck::cast_slice_mut(&mut room)[..len]);
                    self.rank(values, sort_key, &mut kept, positions);
                }
            }
            Ok(())
        })
    }
}

/// F32 from 0 to below 1. Its input is the seed, as one I64.
pub struct Uniform;

impl OwnKernel for Uniform {
    fn name(&self) -> &'static CStr {
        c"UNIFORM"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let seed = typed::<u64>(inputs[0])[0];
        exec.workers.for_chunks(typed_mut::<f32>(output), 1, 8, |first, output| {
            let values = random::uniform(seed, first..first + output.len());
            vectorized!(output.iter_mut().zip(values).for_each(|(target, value)| *target = value));
            Ok(())
        })
    }
}
