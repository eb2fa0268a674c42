//! The OCP E4M3 number: a sign, four exponent bits with bias 7, three mantissa bits, one NaN and no infinity.

const NAN: u8 = 0x7f;
pub const LARGEST: f32 = 448.0;
pub const SMALLEST_NORMAL: f32 = 1.0 / 64.0;
/// Subnormal numbers are multiples of the reciprocal of this.
pub const SUBNORMAL_STEPS: f32 = 512.0;
/// The mantissa bits of an `f32` that E4M3 lacks.
pub const DROPPED_BITS: u32 = 20;
/// What the two biases differ by, in the place of the E4M3 exponent.
pub const REBIAS: u32 = (127 - 7) << 3;

/// The value of every code.
pub const VALUES: [f32; 256] = table!(0.0, |code| {
    let magnitude = match code as u32 & 0x7f {
        subnormal @ 0..8 => subnormal as f32 / SUBNORMAL_STEPS,
        normal => f32::from_bits((normal + REBIAS) << DROPPED_BITS),
    };
    if is_nan(code as u8) { f32::NAN } else if code < 0x80 { magnitude } else { -magnitude }
}; 256);

#[inline(always)]
pub const fn is_nan(code: u8) -> bool {
    code & 0x7f == NAN
}

/// Rounds to nearest, ties to even, and saturates.
#[inline(always)]
fn from_f32(x: f32) -> u8 {
    // A float of this size has the step of a subnormal in its last place, so adding it rounds.
    const ROUNDER: f32 = (1 << 23) as f32 / SUBNORMAL_STEPS;
    let magnitude = if x.abs() < LARGEST { x.abs() } else { LARGEST };
    let bits = magnitude.to_bits();
    let normal = (bits + (1 << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    let code = if magnitude < SMALLEST_NORMAL { (magnitude + ROUNDER).to_bits() } else { normal.wrapping_sub(REBIAS) };
    if x.is_nan() { NAN } else { (code | x.to_bits() >> 24 & 0x80) as u8 }
}

pub fn decode(source: &[u8], target: &mut [f32]) {
    assert_eq!(source.len(), target.len());
    let values = &VALUES;
    target.iter_mut().zip(source).for_each(|(y, &code)| *y = values[usize::from(code)]);
}

pub fn encode(source: &[f32], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    vectorized! {
        for (y, &x) in target.iter_mut().zip(source) {
            *y = from_f32(x);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_to_the_nearest_even_code_and_saturates() {
        assert_eq!([VALUES[1], VALUES[8], VALUES[0x38], VALUES[0xfe]], [0.001953125, 0.015625, 1.0, -448.0]);
        for code in 0..0x7e {
            let middle = (VALUES[usize::from(code)] + VALUES[usize::from(code) + 1]) / 2.0;
            assert_eq!([middle.next_down(), middle, middle.next_up()].map(from_f32), [code, code + code % 2, code + 1]);
            assert_eq!(from_f32(-VALUES[usize::from(code)]), code | 0x80);
        }
        assert_eq!([1e9, f32::NEG_INFINITY, -f32::NAN].map(from_f32), [0x7e, 0xfe, NAN]);
    }
}
