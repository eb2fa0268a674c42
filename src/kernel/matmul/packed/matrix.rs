//! The packed form.
//!
//! A *bundle* is the rows of one register tile: one strip, or four. For each word along the depth, it holds that word of all
//! its rows. A word is a float, four bytes, or eight values of 4 bits: the first four in the low halves of its bytes.

use std::ops::Range;

use super::tile::Kernels;
use crate::error::Result;
use crate::simd::Level;
use crate::simd::vector::LANES;
use crate::sys::memory::{Region, try_filled};

/// Rows of unsigned integers, which stand for `(value - zero) * scale`.
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    /// Rows of equal length, which may have more than they need. Of two values in a byte, the first is the low half.
    pub values: &'a [u8],
    /// 4 or 8.
    pub bits: usize,
    /// The values that share a scale: a multiple of 16, or a whole row.
    pub block: usize,
    /// For each block of each row.
    pub scales: &'a [f32],
    /// As the scales. Without them, each is the middle of the range: 8 or 128.
    pub zeros: Option<&'a [f32]>,
}

pub struct PackedMatrix {
    pub outputs: usize,
    pub inputs: usize,
    /// 4, 8, or 32 for floats.
    pub bits: usize,
    /// The layout suits this level's kernels.
    pub(super) level: Level,
    /// The rows in a bundle.
    pub(super) width: usize,
    /// The inputs, padded for integers to whole vectors.
    pub(super) depth: usize,
    pub(super) block: usize,
    /// What each byte has been xored with, for a level that multiplies signed ones.
    pub(super) flip: u8,
    pub(super) has_zeros: bool,
    /// For each block of each bundle: the scales, and if there are zero points, how far those lie above the middle.
    factors: Floats,
    /// If a row is one block, the sum of each as if its zero point were the middle.
    pub(super) row_sums: Vec<f32>,
    words: Floats,
}

/// They start on a cache line.
struct Floats(Region);

impl Floats {
    fn zeros(len: usize) -> Result<Self> {
        let region = Region::new(len.saturating_mul(4))?;
        // SAFETY: the region has that many bytes.
        unsafe { region.as_ptr().write_bytes(0, region.size()) };
        Ok(Self(region))
    }

    fn all(&self) -> &[f32] {
        // SAFETY: the region is aligned and has been written.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.size() / 4) }
    }

    fn all_mut(&mut self) -> &mut [f32] {
        // SAFETY: as above, and it has no other owner.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast(), self.0.size() / 4) }
    }
}

impl PackedMatrix {
    fn zeros(level: Level, [outputs, inputs]: [usize; 2], bits: usize) -> Result<Self> {
        assert!(outputs > 0 && inputs > 0);
        let Kernels { width, takes_signed_bytes, .. } = Kernels::at(level);
        let depth = if bits == 32 { inputs } else { inputs.next_multiple_of(LANES) };
        Ok(Self {
            outputs,
            inputs,
            bits,
            level,
            width,
            depth,
            block: depth,
            flip: if bits == 8 && takes_signed_bytes { 0x80 } else { 0 },
            has_zeros: false,
            factors: Floats::zeros(0)?,
            row_sums: Vec::new(),
            words: Floats::zeros(outputs.next_multiple_of(width).saturating_mul(depth * bits / 32))?,
        })
    }

    /// `shape` is the outputs and the inputs, neither of them 0, and `steps` leads to the next of each in `values`.
    pub fn of_floats(level: Level, shape: [usize; 2], values: &[f32], steps: [usize; 2]) -> Result<Self> {
        let mut matrix = Self::zeros(level, shape, 32)?;
        let Self { outputs, width, depth, .. } = matrix;
        for (first, bundle) in (0..).step_by(width).zip(matrix.words.all_mut().chunks_mut(width * depth)) {
            for (input, words) in bundle.chunks_mut(width).enumerate() {
                let (words, values) =
                    (&mut words[..width.min(outputs - first)], &values[first * steps[0] + input * steps[1]..]);
                match steps[0] {
                    1 => words.copy_from_slice(&values[..words.len()]),
                    step => words.iter_mut().enumerate().for_each(|(row, word)| *word = values[row * step]),
                }
            }
        }
        Ok(matrix)
    }

    pub fn of_integers(level: Level, shape: [usize; 2], integers: Integers) -> Result<Self> {
        let (Integers { values, bits, block, scales, zeros }, [outputs, inputs]) = (integers, shape);
        assert!(matches!(bits, 4 | 8) && (block >= inputs || block.is_multiple_of(LANES)));
        let mut matrix = Self::zeros(level, shape, bits)?;
        let (&Self { width, depth, flip, .. }, blocks, middle) = (&matrix, inputs.div_ceil(block), matrix.middle());
        let zeros = zeros.filter(|zeros| zeros.iter().any(|&zero| zero != f32::from(middle)));
        (matrix.block, matrix.has_zeros) = (if blocks == 1 { depth } else { block }, zeros.is_some());
        let pitch = matrix.factors_of_a_block();
        matrix.factors = Floats::zeros(outputs.div_ceil(width) * blocks * pitch)?;
        let (mut row, words) = (try_filled(middle, depth)?, bytemuck::cast_slice_mut::<_, u32>(matrix.words.all_mut()));
        matrix.row_sums = try_filled(0.0, if blocks == 1 { outputs } else { 0 })?;
        for (output, given) in values.chunks_exact(values.len() / outputs).enumerate() {
            let (bundle, lane) = (output / width, output % width);
            let words = words[bundle * width * (depth * bits / 32) + lane..].iter_mut().step_by(width);
            if bits == 8 {
                row[..inputs].copy_from_slice(&given[..inputs]);
                for (&bytes, word) in row.as_chunks().0.iter().zip(words) {
                    *word = u32::from_le_bytes(bytes) ^ u32::from_le_bytes([flip; 4]);
                }
            } else {
                for (pair, byte) in row.as_chunks_mut().0.iter_mut().zip(&given[..inputs.div_ceil(2)]) {
                    *pair = [byte & 15, byte >> 4];
                }
                row[inputs..].fill(middle);
                for (&[low, high], word) in row.as_chunks().0.as_chunks().0.iter().zip(words) {
                    *word = u32::from_le_bytes(low) | u32::from_le_bytes(high) << 4;
                }
            }
            for (index, factors) in
                matrix.factors.all_mut()[bundle * blocks * pitch..].chunks_mut(pitch).take(blocks).enumerate()
            {
                factors[lane] = scales[output * blocks + index];
                zeros.inspect(|zeros| factors[width + lane] = zeros[output * blocks + index] - f32::from(middle));
            }
            if blocks == 1 {
                let sum: i64 = row.iter().map(|&value| i64::from(value) - i64::from(middle)).sum();
                matrix.row_sums[output] = sum as f32 * scales[output];
            }
        }
        Ok(matrix)
    }

    /// The weights as rows of floats.
    pub fn to_floats(&self) -> Result<Vec<f32>> {
        let (mut rows, mut panel) =
            (try_filled(0.0, self.outputs * self.inputs)?, try_filled(0.0, self.width * self.depth)?);
        for (bundle, rows) in rows.chunks_mut(self.width * self.inputs).enumerate() {
            match self.bits {
                32 => panel.copy_from_slice(bytemuck::cast_slice(self.values(bundle, 0..self.depth))),
                bits => Kernels::at(self.level).decode[bits / 8](self, bundle, 0..self.depth, &mut panel),
            }
            for (lane, row) in rows.chunks_mut(self.inputs).enumerate() {
                row.iter_mut().zip(panel[lane..].iter().step_by(self.width)).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(rows)
    }

    pub(super) fn middle(&self) -> u8 {
        if self.bits == 4 { 8 } else { 128 }
    }

    pub(super) fn factors_of_a_block(&self) -> usize {
        self.width << u8::from(self.has_zeros)
    }

    pub(super) fn factors(&self, bundle: usize) -> &[f32] {
        let len = if self.bits == 32 { 0 } else { self.depth.div_ceil(self.block) * self.factors_of_a_block() };
        &self.factors.all()[bundle * len..][..len]
    }

    /// The words for a part of the depth.
    pub(super) fn values(&self, bundle: usize, part: Range<usize>) -> &[u8] {
        let place = |depth: usize| (bundle * self.depth + depth) * (self.width * self.bits / 32);
        bytemuck::cast_slice(&self.words.all()[place(part.start)..place(part.end)])
    }
}

impl std::fmt::Debug for PackedMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "packed weights [{}, {}] of {} bits", self.outputs, self.inputs, self.bits)
    }
}
