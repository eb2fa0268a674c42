//! Elementary functions without branches or tables, which the compiler vectorizes inside `vectorized!`.
//!
//! They pass NaN on and reach their limits at the infinities. The polynomials are minimax fits of the relative error;
//! the tests hold each function to the bound in docs/accuracy.md.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};
use std::f64::consts as exact;

/// Added to a small float, it rounds it to an integer and leaves that in the low bits. A cast would not vectorize.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
const EXPONENT_BIAS: f32 = 127.0;
/// Decaying exponentials are carried times this, so that they stay normal for as long as `x * exp(-x)` is not zero.
const HEADROOM: f32 = (1u64 << 32) as f32;

/// A number as a float and what that float leaves out.
type Split = (f32, f32);

const fn split(value: f64) -> Split {
    (value as f32, (value - value as f32 as f64) as f32)
}

/// Coefficients run from the constant term up.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let (mut sum, mut degree) = (coefficients[N - 1], N - 1);
    while degree > 0 {
        degree -= 1;
        sum = sum.mul_add(x, coefficients[degree]);
    }
    sum
}

/// Unlike `f32::max`, one instruction, and a NaN `x` stays NaN.
#[inline(always)]
pub fn at_least(x: f32, bound: f32) -> f32 {
    if x < bound { bound } else { x }
}

/// Unlike `f32::min`, one instruction, and a NaN `x` stays NaN.
#[inline(always)]
pub fn at_most(x: f32, bound: f32) -> f32 {
    if x > bound { bound } else { x }
}

/// The power of two whose biased exponent is in the low bits of `rounded`; zero for an exponent of zero.
#[inline(always)]
fn power_of_two(rounded: f32) -> f32 {
    f32::from_bits(rounded.to_bits() << 23)
}

/// 2 to the `x * rate`, as a factor near 1 and `ROUNDER + bias +` the exponent. The product is never rounded.
#[inline(always)]
#[expect(clippy::approx_constant, reason = "a fitted coefficient, which is only near ln 2")]
fn exp2_parts(x: f32, rate: Split, bias: f32) -> (f32, f32) {
    let rounded = x.mul_add(rate.0, ROUNDER + bias);
    let fraction = x.mul_add(rate.1, x.mul_add(rate.0, (ROUNDER + bias) - rounded));
    (polynomial(fraction, [1.0, 0.693147, 0.24022247, 0.055507123, 0.009671307, 0.0013268978]), rounded)
}

/// `HEADROOM` times 2 to the `-x * rate`. Callers cap `x` where that product is 159, which gives exactly zero.
#[inline(always)]
fn decay(x: f32, rate: Split) -> f32 {
    let (factor, rounded) = exp2_parts(x, (-rate.0, -rate.1), EXPONENT_BIAS + 32.0);
    factor * power_of_two(rounded)
}

/// `|x|`, capped for [`decay`], and `HEADROOM * exp(-slope * |x|)`.
#[inline(always)]
fn natural_decay(x: f32, slope: f64) -> (f32, f32) {
    let size = at_most(x.abs(), (159.0 * exact::LN_2 / slope) as f32);
    (size, decay(size, split(slope * exact::LOG2_E)))
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (factor, rounded) = exp2_parts(at_most(at_least(x, -105.0), 89.0), split(exact::LOG2_E), 2.0 * EXPONENT_BIAS);
    // Two halves of the exponent reach both the subnormals and infinity.
    let half = rounded.to_bits() >> 1;
    factor * f32::from_bits(half << 23) * f32::from_bits((rounded.to_bits() - half) << 23)
}

/// Added to a small float, it leaves the biased exponent of the nearest power of two in the low bits.
pub(super) const EXPONENT_ROUNDER: f32 = ROUNDER + EXPONENT_BIAS;
/// The exponential within half a logarithm of two from zero.
pub(super) const EXP_SERIES: [f32; 6] = [1.0, 0.9999997, 0.49999148, 0.1666765, 0.041898157, 0.008289483];

/// A cheaper [`exp`] for `x <= 0` or NaN. It is exactly 1 at 0, and exactly 0 from -88 down to minus infinity.
#[inline(always)]
pub fn exp_nonpositive(x: f32) -> f32 {
    let x = at_least(x, -88.0);
    let rounded = x.mul_add(LOG2_E, EXPONENT_ROUNDER);
    polynomial((rounded - EXPONENT_ROUNDER).mul_add(-LN_2, x), EXP_SERIES) * power_of_two(rounded)
}

/// `(exp(x) - 1) / 2^halvings`, where the first term is a normal number.
#[inline(always)]
fn halved_expm1(x: f32, halvings: u8) -> f32 {
    let (offset, ln_2) = (ROUNDER + EXPONENT_BIAS - f32::from(halvings), split(exact::LN_2));
    let rounded = x.mul_add(LOG2_E, offset);
    let rest = (offset - rounded).mul_add(ln_2.1, (offset - rounded).mul_add(ln_2.0, x));
    let small =
        (rest * rest).mul_add(polynomial(rest, [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646]), rest);
    let scale = power_of_two(rounded);
    scale.mul_add(small, scale - power_of_two(offset))
}

#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    (2.0 * halved_expm1(at_most(at_least(x, -20.0), 89.0), 1)).copysign(x)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let grown = halved_expm1(at_most(x.abs() + x.abs(), 20.0), 0);
    (grown / (grown + 2.0)).copysign(x)
}

/// The natural logarithm.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * HEADROOM, 32.0) } else { (x, 0.0) };
    // The mantissa is taken between the square roots of 1/2 and 2.
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let rest = f32::from_bits(normal.to_bits().wrapping_sub(exponent.cast_unsigned() << 23)) - 1.0;
    let small = (rest * rest).mul_add(
        polynomial(
            rest,
            [-0.4999999, 0.33333948, -0.25001782, 0.19962151, -0.16570109, 0.14916925, -0.1430936, 0.087394305],
        ),
        rest,
    );
    let value = (exponent as f32 - shift).mul_add(LN_2, small);
    let value = if x < f32::INFINITY { value } else { x };
    let value = if x == 0.0 { f32::NEG_INFINITY } else { value };
    if x < 0.0 { f32::NAN } else { value }
}

/// The largest magnitude that [`sin_near`] and [`cos_near`] take.
pub const NEAR: f32 = 65536.0;

/// The sine of `x - half_turns * π`, which is within a quarter turn of zero, negated if `parity` is odd.
#[inline(always)]
fn reduced_sine(x: f32, half_turns: f32, parity: f32) -> f32 {
    const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];
    let rest = half_turns.mul_add(-PI_PARTS[1], half_turns.mul_add(-PI_PARTS[0], x));
    let rest = half_turns.mul_add(-PI_PARTS[2], rest);
    let square = rest * rest;
    let sine =
        (square * polynomial(square, [-0.1666666, 0.0083330665, -0.0001980944, 2.6051405e-06])).mul_add(rest, rest);
    f32::from_bits(sine.to_bits() ^ (parity.to_bits() << 31))
}

#[inline(always)]
pub fn sin_near(x: f32) -> f32 {
    let rounded = x.mul_add(FRAC_1_PI, ROUNDER);
    reduced_sine(x, rounded - ROUNDER, rounded)
}

#[inline(always)]
pub fn cos_near(x: f32) -> f32 {
    let rounded = x.mul_add(FRAC_1_PI, 0.5) + ROUNDER;
    reduced_sine(x, (rounded - ROUNDER) - 0.5, rounded)
}

#[inline(always)]
pub fn relu(x: f32) -> f32 {
    at_least(x, 0.0)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let (_, small) = natural_decay(x, 1.0);
    (if x < 0.0 { small } else { HEADROOM }) / (HEADROOM + small)
}

/// The derivative of [`sigmoid`].
#[inline(always)]
pub fn sigmoid_slope(x: f32) -> f32 {
    let (_, small) = natural_decay(x, 1.0);
    small / small.mul_add(small.mul_add(1.0 / HEADROOM, 2.0), HEADROOM)
}

/// `log(1 + exp(x))`.
#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    let (_, small) = natural_decay(x, 1.0);
    // log(1 + e) is 2 atanh(z / 2) for this z, which is at most 2/3.
    let z = small / small.mul_add(0.5, HEADROOM);
    relu(x) + (z * z * polynomial(z * z, [0.08333302, 0.012506699, 0.0021877366, 0.0005470069])).mul_add(z, z)
}

/// `x * sigmoid(u)` for an odd `u(x)`, given `|x|` and `HEADROOM * exp(-|u|)`.
///
/// Such a function is ReLU less a bump that is even in `x`. In that form nothing cancels or overflows.
#[inline(always)]
fn self_gated(x: f32, (size, small): (f32, f32)) -> f32 {
    relu(x) - size * small / (HEADROOM + small)
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    self_gated(x, natural_decay(x, 1.0))
}

/// The derivative of [`silu`].
#[inline(always)]
pub fn silu_slope(x: f32) -> f32 {
    let (size, small) = natural_decay(x, 1.0);
    let sum = small.mul_add(1.0 / HEADROOM, 1.0);
    let on_the_left = small * (sum - size) / (sum * sum * HEADROOM);
    if x < 0.0 { on_the_left } else { 1.0 - on_the_left }
}

/// [`gelu_quick`] is `x * sigmoid(GELU_QUICK_SLOPE * x)`.
pub const GELU_QUICK_SLOPE: f64 = 1.702;
/// [`gelu`] is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x³)`.
pub const GELU_LINEAR: f64 = exact::FRAC_2_SQRT_PI * exact::SQRT_2;
pub const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

#[inline(always)]
pub fn gelu_quick(x: f32) -> f32 {
    self_gated(x, natural_decay(x, GELU_QUICK_SLOPE))
}

/// The tanh form of GELU.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    const CUBIC: Split = split(GELU_CUBIC * exact::LOG2_E);
    // The first part has few bits, so that subtracting the rate from it is exact.
    const LINEAR: Split = (2.3022156, (GELU_LINEAR * exact::LOG2_E - 2.3022156f32 as f64) as f32);
    let size = at_most(x.abs(), 10.915);
    let square = size * size;
    let rate = square.mul_add(CUBIC.0, LINEAR.0);
    // The exponential would magnify the rounding of the rate a hundredfold, so it is carried along.
    let lost = square.mul_add(CUBIC.0, LINEAR.0 - rate) + square.mul_add(CUBIC.1, LINEAR.1);
    let lost = size.mul_add(size, -square).mul_add(CUBIC.0, lost);
    self_gated(x, (size, decay(size, (rate, lost))))
}

/// `|x|`, capped, `HEADROOM * exp(-x² / 2)`, and a fraction that turns this bell into the normal distribution's tail.
#[inline(always)]
fn normal_tail(x: f32) -> (f32, f32, [f32; 2]) {
    const HALF_LOG2_E: Split = split(0.5 * exact::LOG2_E);
    let size = at_most(x.abs(), 14.847);
    let rate = size * HALF_LOG2_E.0;
    let bell = decay(size, (rate, size.mul_add(HALF_LOG2_E.1, size.mul_add(HALF_LOG2_E.0, -rate))));
    let above = polynomial(size, [0.5, 0.43759513, 0.18269025, 0.040441845, 0.0040856046]);
    let below = polynomial(size, [1.0, 1.6730751, 1.2002975, 0.46802515, 0.10137927, 0.010240968]);
    (size, bell, [above, below * HEADROOM])
}

/// `x` times the normal distribution function.
#[inline(always)]
pub fn gelu_erf(x: f32) -> f32 {
    let (size, bell, [above, below]) = normal_tail(x);
    relu(x) - size * bell * above / below
}

/// The derivative of [`gelu_erf`].
#[inline(always)]
pub fn gelu_erf_slope(x: f32) -> f32 {
    const DENSITY: f32 = (0.5 * exact::FRAC_2_SQRT_PI * exact::FRAC_1_SQRT_2) as f32 / HEADROOM;
    let (size, bell, [above, below]) = normal_tail(x);
    let on_the_left = bell * size.mul_add(-DENSITY, above / below);
    if x < 0.0 { on_the_left } else { 1.0 - on_the_left }
}

/// The error function. Near zero it is its Taylor series, since there the tail would cancel.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let series = [1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0, 1.0 / 9360.0, -1.0 / 75600.0];
    let near = x * exact::FRAC_2_SQRT_PI as f32 * polynomial(x * x, series);
    let (_, bell, [above, below]) = normal_tail(x * exact::SQRT_2 as f32);
    if x.abs() < 0.75 { near } else { (bell * above / below).mul_add(-2.0, 1.0).copysign(x) }
}

#[cfg(test)]
mod tests;
