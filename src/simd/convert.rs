//! Rows between `f32` and the 16-bit float types. Rounding is to nearest, ties to even.

use half::{bf16, f16};

use super::floats::F32x16;
use super::vector::{self, Selector, Vector};

pub fn f16_to_f32(source: &[f16], target: &mut [f32]) {
    struct Widen<'a>(&'a [f16], &'a mut [f32]);
    impl Selector for Widen<'_> {
        type Output = ();

        fn with<V: Vector>(self) {
            V::enter(
                #[inline(always)]
                || {
                    let ((source, source_rest), (target, target_rest)) = (self.0.as_chunks(), self.1.as_chunks_mut());
                    for (y, x) in target.iter_mut().zip(source) {
                        *y = F32x16::<V>::from_f16(x).to_array();
                    }
                    for (y, &x) in target_rest.iter_mut().zip(source_rest) {
                        *y = V::f16_to_f32(x);
                    }
                },
            )
        }
    }
    assert_eq!(source.len(), target.len());
    vector::run(Widen(source, target))
}

pub fn f32_to_f16(source: &[f32], target: &mut [f16]) {
    struct Narrow<'a>(&'a [f32], &'a mut [f16]);
    impl Selector for Narrow<'_> {
        type Output = ();

        fn with<V: Vector>(self) {
            V::enter(
                #[inline(always)]
                || {
                    let ((source, source_rest), (target, target_rest)) = (self.0.as_chunks(), self.1.as_chunks_mut());
                    for (y, x) in target.iter_mut().zip(source) {
                        *y = F32x16::<V>::load(x).to_f16();
                    }
                    for (y, &x) in target_rest.iter_mut().zip(source_rest) {
                        *y = V::f32_to_f16(x);
                    }
                },
            )
        }
    }
    assert_eq!(source.len(), target.len());
    vector::run(Narrow(source, target))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Level;

    #[test]
    fn rows_round_as_the_scalar_conversions_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..4099).map(|_| f32::from_bits(random.u32(..) & !(random.u32(..2) * 0xfff))).collect();
        let (mut halves, mut brains) = (vec![f16::ZERO; values.len()], vec![bf16::ZERO; values.len()]);
        let (mut from_halves, mut from_brains) = (values.clone(), values.clone());
        Level::with_each_active(|level| {
            f32_to_f16(&values, &mut halves);
            f32_to_bf16(&values, &mut brains);
            f16_to_f32(&halves, &mut from_halves);
            bf16_to_f32(&brains, &mut from_brains);
            for (i, &value) in values.iter().enumerate() {
                assert_eq!(
                    from_halves[i].to_bits(),
                    f16::from_f32_const(value).to_f32_const().to_bits(),
                    "{value} at {level:?}"
                );
                assert_eq!(from_brains[i].to_bits(), bf16::from_f32(value).to_f32().to_bits(), "{value} at {level:?}");
            }
        });
    }
}
