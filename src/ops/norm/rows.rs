//! Normalizes slices. Sums are taken in `f32`, and again in `f64` for the rare row where that would lose accuracy.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::simd::reduce::{dot, sum, wide_sum, wide_sum_pairs};

/// Magnitudes far enough from the ends of `f32` that overflow and underflow have played no part.
const ORDINARY: Range<f64> = 1e-30..1e30;
/// The squared mean, in variances, beyond which the rounding of an `f32` mean would show in the result.
const LARGE_OFFSET: f64 = 4.0;

/// The sum of the squares. Underflow is tolerated where it cannot show beside `floor`.
fn squares(x: &[f32], floor: f64) -> f64 {
    let quick = vectorized!(sum(x, |x| x * x));
    if ORDINARY.contains(&(quick + floor)) { quick } else { vectorized!(wide_sum(x, |x| x * x)) }
}

fn scale(x: &[f32], factor: f64, y: &mut [f32]) {
    if ORDINARY.contains(&factor) {
        let factor = factor as f32;
        pointwise!(y, |x| x * factor)
    } else {
        pointwise!(y, |x| (f64::from(x) * factor) as f32)
    }
}

fn mean_square_plus(x: &[f32], eps: f32) -> f64 {
    squares(x, eps.into()) / x.len() as f64 + f64::from(eps)
}

pub fn rms_norm(x: &[f32], eps: f32, y: &mut [f32]) {
    scale(x, mean_square_plus(x, eps).sqrt().recip(), y);
}

pub fn l2_norm(x: &[f32], eps: f32, y: &mut [f32]) {
    let (eps, length) = (f64::from(eps), squares(x, f64::from(eps).powi(2)).sqrt());
    scale(x, if length < eps { eps } else { length }.recip(), y);
}

pub fn layer_norm(x: &[f32], eps: f32, y: &mut [f32]) {
    Moments::of(x, eps).standardize(x, eps, y);
}

pub fn rms_norm_back(grad: &[f32], x: &[f32], eps: f32, y: &mut [f32]) {
    let power = mean_square_plus(x, eps);
    let (factor, total) = (power.sqrt().recip(), power * x.len() as f64);
    let along = vectorized!(dot(grad, x));
    if ORDINARY.contains(&power) && ORDINARY.contains(&along.abs()) && ORDINARY.contains(&(along / total).abs()) {
        let (factor, share) = (factor as f32, (-along / total) as f32);
        pointwise!(y, |grad, x| x.mul_add(share, grad) * factor)
    } else {
        let share = -vectorized!(wide_sum_pairs(grad, x, |grad, x| grad * x)) / total;
        pointwise!(y, |grad, x| ((f64::from(x) * share + f64::from(grad)) * factor) as f32)
    }
}

/// The mean and the spread of some numbers.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Moments {
    count: f64,
    mean: f64,
    /// The sum of the squared deviations from the mean.
    spread: f64,
}

impl Moments {
    /// Accurate enough for standardizing with `eps`.
    pub fn of(x: &[f32], eps: f32) -> Self {
        let count = x.len() as f64;
        let (mean, spread) = vectorized! {
            let mean = (sum(x, |x| x) / count) as f32;
            (f64::from(mean), sum(x, |x| (x - mean) * (x - mean)))
        };
        let variance = spread / count + f64::from(eps);
        if ORDINARY.contains(&variance) && mean * mean <= LARGE_OFFSET * variance {
            return Self { count, mean, spread };
        }
        vectorized! {
            let mean = wide_sum(x, |x| x) / count;
            Self { count, mean, spread: wide_sum(x, |x| (x - mean) * (x - mean)) }
        }
    }

    pub fn merged(self, other: Self) -> Self {
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let weight = other.count / count;
        Self {
            count,
            mean: self.mean + gap * weight,
            spread: self.spread + other.spread + gap * gap * self.count * weight,
        }
    }

    pub fn standardize(self, x: &[f32], eps: f32, y: &mut [f32]) {
        let (mean, variance) = (self.mean, self.spread / self.count + f64::from(eps));
        let factor = variance.sqrt().recip();
        if ORDINARY.contains(&variance) {
            let center = mean as f32;
            let (factor, correction) = (factor as f32, ((f64::from(center) - mean) * factor) as f32);
            pointwise!(y, |x| (x - center).mul_add(factor, correction))
        } else {
            pointwise!(y, |x| ((f64::from(x) - mean) * factor) as f32)
        }
    }
}
