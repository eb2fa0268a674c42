//! Rounds inputs to 8 bits. The reference and every tuned kernel share this, so they all see the same bytes.

use crate::dtype::Type;

/// Weights with one float scale for each 256 meet inputs that have the same; all others get one for each 32.
pub fn block_for(weights: Type) -> usize {
    if weights.block_len() == 256 { 256 } else { 32 }
}

/// Fills `quants` with values from -127 to 127 and returns their scale. NaN or infinity makes the scale so too.
#[inline(always)]
pub fn quantize<const LEN: usize>(values: &[f32; LEN], quants: &mut [i8; LEN]) -> f32 {
    /// Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Magnitudes order as their bits do, with NaN above all, and a maximum of integers vectorizes.
    let mut largest = 0;
    for value in values {
        largest = value.abs().to_bits().max(largest);
    }
    let largest = f32::from_bits(largest);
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
