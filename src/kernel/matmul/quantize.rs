//! Rounds inputs to 8 bits. The reference and every tuned kernel share this, so they all see the same bytes.

use crate::dtype::Type;
use crate::simd::vector::{LANES, Vector};

/// Weights with one float scale for each 256 meet inputs that have the same; all others get one for each 32.
pub fn block_for(weights: Type) -> usize {
    if weights.block_len() == 256 { 256 } else { 32 }
}

/// Fills `quants` with values from -127 to 127 and returns their scale. NaN or infinity makes the scale so too.
#[inline(always)]
pub fn quantize<const LEN: usize>(values: &[f32; LEN], quants: &mut [i8; LEN]) -> f32 {
    // Magnitudes order as their bits do, with NaN above all, and a maximum of integers vectorizes.
    let mut largest = 0;
    for value in values {
        largest = value.abs().to_bits().max(largest);
    }
    quantize_up_to(f32::from_bits(largest), values, quants)
}

/// [`quantize`] for each 32 of `values`, with the scales as bits. Left to itself, the compiler finds so short a maximum
/// one value at a time, which takes as long as multiplying them by 300 rows.
#[inline(always)]
pub fn quantize_groups<V: Vector>(values: &[f32], quants: &mut [i8], scales: &mut [u32]) {
    let (groups, mut zeros) = (values.as_chunks::<{ 2 * LANES }>().0, V::zero());
    let magnitudes = inlined!(|group: &[f32; 2 * LANES], half: usize| {
        V::from_floats(&group.as_chunks().0[half]) & V::splat(0x7fff_ffff)
    });
    // Times zero, all that is not finite gives NaN. The maximum of floats would lose a NaN.
    for group in groups {
        zeros = zeros.add_floats(magnitudes(group, 0).add_floats(magnitudes(group, 1)).mul_floats(V::zero()));
    }
    let are_finite = V::sum_each([zeros; 4])[0] == 0.0;
    for ((group, quants), scale) in groups.iter().zip(quants.as_chunks_mut().0).zip(scales) {
        *scale = f32::to_bits(match are_finite {
            true => {
                quantize_up_to(magnitudes(group, 0).max_floats(magnitudes(group, 1)).largest_float(), group, quants)
            }
            false => quantize(group, quants),
        });
    }
}

#[inline(always)]
fn quantize_up_to<const LEN: usize>(largest: f32, values: &[f32; LEN], quants: &mut [i8; LEN]) -> f32 {
    /// Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let inverse = (127.0 / largest).min(f32::MAX);
    for (quant, value) in quants.iter_mut().zip(values) {
        // The clamp bites only on values that are not finite. It also lets the compiler narrow with saturating packs.
        *quant =
            (value * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed().clamp(-127, 127) as i8;
    }
    if inverse == f32::MAX && !largest.is_nan() { inverse.recip() } else { largest / 127.0 }
}

/// Replaces `values` with what they become in 8 bits.
pub fn round_trip(values: &mut [f32], block: usize) {
    fn blocks<const LEN: usize>(values: &mut [f32]) {
        for block in values.as_chunks_mut::<LEN>().0 {
            let mut quants = [0; LEN];
            let scale = quantize(block, &mut quants);
            *block = quants.map(|quant| f32::from(quant) * scale);
        }
    }
    if block == 256 { blocks::<256>(values) } else { blocks::<32>(values) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Level;
    use crate::simd::vector::{self, Selector};

    #[test]
    fn groups_round_as_they_do_alone() {
        struct Groups<'a>(&'a [f32]);
        impl Selector for Groups<'_> {
            type Output = ([i8; 96], [u32; 3]);
            fn with<V: Vector>(self) -> Self::Output {
                let (mut quants, mut scales) = ([0; 96], [0; 3]);
                V::enter(
                    #[inline(always)]
                    || quantize_groups::<V>(self.0, &mut quants, &mut scales),
                );
                (quants, scales)
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        let odd_ones = [0.0, -3.0, 1e-44, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for (size, odd_one) in [0.0, 1e-40, 1.0, 3e38].into_iter().flat_map(|size| odd_ones.map(|odd| (size, odd))) {
            let mut values: Vec<f32> = (0..96).map(|_| size * (random.f32() - 0.5)).collect();
            values[random.usize(..96)] = odd_one;
            for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
                let (quants, scales) = vector::select(level, Groups(&values));
                for ((values, quants), scale) in values.as_chunks::<32>().0.iter().zip(quants.chunks(32)).zip(scales) {
                    let (mut alone, scale) = ([0; 32], f32::from_bits(scale));
                    let expected = quantize(values, &mut alone);
                    let is_same = scale == expected && (quants == alone || scale.is_infinite());
                    assert!(is_same || (scale.is_nan() && expected.is_nan()), "{odd_one} among {size} at {level:?}");
                }
            }
        }
    }
}
