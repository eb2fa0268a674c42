//! Rows between `f32` and the 16-bit float types. Rounding is to nearest, ties to even.

use half::{bf16, f16};

#[cfg(target_arch = "x86_64")]
use super::Level;

pub fn f16_to_f32(source: &[f16], target: &mut [f32]) {
    assert_eq!(source.len(), target.len());
    #[cfg(target_arch = "x86_64")]
    if Level::active() >= Level::Avx2 {
        // SAFETY: the level has F16C.
        return unsafe { f16c::widen(source, target) };
    }
    half::slice::HalfFloatSliceExt::convert_to_f32_slice(source, target);
}

pub fn f32_to_f16(source: &[f32], target: &mut [f16]) {
    assert_eq!(source.len(), target.len());
    #[cfg(target_arch = "x86_64")]
    if Level::active() >= Level::Avx2 {
        // SAFETY: the level has F16C.
        return unsafe { f16c::narrow(source, target) };
    }
    half::slice::HalfFloatSliceExt::convert_from_f32_slice(target, source);
}

pub fn bf16_to_f32(source: &[bf16], target: &mut [f32]) {
    assert_eq!(source.len(), target.len());
    vectorized! {
        for (y, x) in target.iter_mut().zip(source) {
            *y = f32::from_bits(u32::from(x.to_bits()) << 16);
        }
    }
}

pub fn f32_to_bf16(source: &[f32], target: &mut [bf16]) {
    assert_eq!(source.len(), target.len());
    const QUIET: u32 = 1 << 22;
    vectorized! {
        for (y, x) in target.iter_mut().zip(source) {
            let bits = x.to_bits();
            let rounded = if x.is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) };
            *y = bf16::from_bits((rounded >> 16) as u16);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;
    use half::f16;

    #[target_feature(enable = "avx2,f16c")]
    pub fn widen(source: &[f16], target: &mut [f32]) {
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks::<8>(), target.as_chunks_mut::<8>());
        for (y, x) in target.iter_mut().zip(source) {
            *y = cast(_mm256_cvtph_ps(cast(*x)));
        }
        for (y, x) in target_rest.iter_mut().zip(source_rest) {
            *y = x.to_f32();
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub fn narrow(source: &[f32], target: &mut [f16]) {
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks::<8>(), target.as_chunks_mut::<8>());
        for (y, x) in target.iter_mut().zip(source) {
            *y = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*x)));
        }
        for (y, x) in target_rest.iter_mut().zip(source_rest) {
            *y = f16::from_f32(*x);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_round_as_the_scalar_conversions_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..4099).map(|_| f32::from_bits(random.u32(..) & !(random.u32(..2) * 0xfff))).collect();
        let (mut halves, mut brains) = (vec![f16::ZERO; values.len()], vec![bf16::ZERO; values.len()]);
        let (mut from_halves, mut from_brains) = (values.clone(), values.clone());
        f32_to_f16(&values, &mut halves);
        f32_to_bf16(&values, &mut brains);
        f16_to_f32(&halves, &mut from_halves);
        bf16_to_f32(&brains, &mut from_brains);
        for (i, &value) in values.iter().enumerate() {
            assert_eq!(from_halves[i].to_bits(), f16::from_f32_const(value).to_f32_const().to_bits(), "{value}");
            assert_eq!(from_brains[i].to_bits(), bf16::from_f32(value).to_f32().to_bits(), "{value}");
        }
    }
}
