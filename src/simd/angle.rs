//! Sines and cosines of angles that are known more precisely than `f32` can hold.

use std::f64::consts::FRAC_PI_2;

/// The largest angle that [`sin_cos`] reduces accurately.
const LARGEST: f64 = (1u64 << 26) as f64;

/// With `reference`, or for huge angles, the system's library does the work.
pub fn sines_and_cosines(angles: &[f64], reference: bool, sines: &mut [f32], cosines: &mut [f32]) {
    let results = sines.iter_mut().zip(cosines).zip(angles);
    vectorized! {
        if reference || angles.iter().fold(false, |huge, angle| huge | (angle.abs() > LARGEST)) {
            results.for_each(|((sin, cos), angle)| (*sin, *cos) = (angle.sin() as f32, angle.cos() as f32));
        } else {
            for ((sin, cos), &angle) in results {
                (*sin, *cos) = sin_cos(angle);
            }
        }
    }
}

/// The sine and cosine of `angle`, within 1e-7.
#[inline(always)]
fn sin_cos(angle: f64) -> (f32, f32) {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let quarters = angle * (1.0 / FRAC_PI_2);
    let rounded = quarters + ROUNDER;
    let (quadrant, x) = (rounded.to_bits() as u32, ((quarters - (rounded - ROUNDER)) * FRAC_PI_2) as f32);
    let s = x * x;
    let sin = x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362_880.0))));
    let cos = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40_320.0 - s * (1.0 / 3_628_800.0)))));
    let (sin, cos) = if quadrant & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let sign = (quadrant & 2) << 30;
    (f32::from_bits(sin.to_bits() ^ sign), f32::from_bits(cos.to_bits() ^ sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_angles_stay_accurate() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..100_000 {
            let angle = (random.f64() - 0.5) * 2f64.powi(random.i32(-4..24));
            let (sin, cos) = sin_cos(angle);
            assert!((f64::from(sin) - angle.sin()).abs().max((f64::from(cos) - angle.cos()).abs()) < 1e-7, "{angle}");
        }
        assert!(sin_cos(f64::NAN).0.is_nan() && sin_cos(f64::INFINITY).1.is_nan());
    }
}
