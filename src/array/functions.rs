//! The functions of each element, on slices. Where ggml has the op, they give its bits.

use half::{bf16, f16};

use super::DType;
use crate::layers::{Binary, Unary};
use crate::ops::unary::{cosines, sines};
use crate::simd::math;

fn each<T: Copy, U>(x: &[T], y: &mut [U], function: impl Fn(T) -> U) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y = function(x));
}

fn each_pair<A: Copy, B: Copy, U>(a: &[A], b: &[B], y: &mut [U], function: impl Fn(A, B) -> U) {
    y.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = function(a, b));
}

#[inline(always)]
fn truth(holds: bool) -> f32 {
    if holds { 1.0 } else { 0.0 }
}

pub fn unary_floats(function: Unary, x: &[f32], y: &mut [f32]) {
    // The rare ones are left to the standard library, whose F64 forms are exact enough everywhere.
    let plain = |y: &mut [f32], function: fn(f64) -> f64| each(x, y, |x| function(x.into()) as f32);
    match function {
        Unary::Neg => pointwise!(y, |x| -x),
        Unary::Abs => pointwise!(y, |x| x.abs()),
        Unary::Sign => pointwise!(y, |x| if x.abs() > 0.0 { 1f32.copysign(x) } else { x }),
        Unary::Square => pointwise!(y, |x| x * x),
        Unary::Sqrt => pointwise!(y, |x| x.sqrt()),
        Unary::Exp => pointwise!(y, |x| math::exp(x)),
        Unary::Log => pointwise!(y, |x| math::log(x)),
        Unary::Sin => sines(x, y),
        Unary::Cos => cosines(x, y),
        Unary::Tanh => pointwise!(y, |x| math::tanh(x)),
        Unary::Floor => pointwise!(y, |x| x.floor()),
        Unary::Sigmoid => pointwise!(y, |x| math::sigmoid(x)),
        Unary::Softplus => pointwise!(y, |x| math::softplus(x)),
        Unary::Relu => pointwise!(y, |x| math::relu(x)),
        Unary::Silu => pointwise!(y, |x| math::silu(x)),
        Unary::Gelu => pointwise!(y, |x| math::gelu_erf(x)),
        Unary::GeluTanh => pointwise!(y, |x| math::gelu(x)),
        Unary::Ceil => pointwise!(y, |x| x.ceil()),
        Unary::Round => pointwise!(y, |x| x.round_ties_even()),
        Unary::Trunc => pointwise!(y, |x| x.trunc()),
        Unary::Erf => pointwise!(y, |x| math::erf(x)),
        Unary::Expm1 => pointwise!(y, |x| math::expm1(x)),
        Unary::Log1p => plain(y, f64::ln_1p),
        Unary::Tan => plain(y, f64::tan),
        Unary::Asin => plain(y, f64::asin),
        Unary::Acos => plain(y, f64::acos),
        Unary::Atan => plain(y, f64::atan),
        Unary::Sinh => plain(y, f64::sinh),
        Unary::Cosh => plain(y, f64::cosh),
        Unary::Asinh => plain(y, f64::asinh),
        Unary::Acosh => plain(y, f64::acosh),
        Unary::Atanh => plain(y, f64::atanh),
        Unary::IsNan => each(x, y, |x| truth(x.is_nan())),
        Unary::IsInf => each(x, y, |x| truth(x.is_infinite())),
        Unary::Invert => each(x, y, |x| 1.0 - x),
    }
}

/// The derivative of an activation whose formula would take many passes.
pub fn slope(function: Unary, x: &[f32], y: &mut [f32]) {
    const LINEAR: f32 = math::GELU_LINEAR as f32;
    const CUBIC: f32 = math::GELU_CUBIC as f32;
    match function {
        Unary::Silu => pointwise!(y, |x| math::silu_slope(x)),
        Unary::Gelu => pointwise!(y, |x| math::gelu_erf_slope(x)),
        Unary::GeluTanh => pointwise!(y, |x| {
            let x = math::at_least(math::at_most(x, 20.0), -20.0);
            let inner = x * (x * x).mul_add(CUBIC, LINEAR);
            (x * (x * x).mul_add(3.0 * CUBIC, LINEAR)).mul_add(math::sigmoid_slope(inner), math::sigmoid(inner))
        }),
        _ => unreachable!("{function:?} has a short formula"),
    }
}

pub fn unary_integers(function: Unary, x: &[i64], y: &mut [i64]) {
    match function {
        Unary::Neg => each(x, y, i64::wrapping_neg),
        Unary::Abs => each(x, y, i64::wrapping_abs),
        Unary::Sign => each(x, y, i64::signum),
        Unary::Square => each(x, y, |x| x.wrapping_mul(x)),
        Unary::Relu => each(x, y, |x| x.max(0)),
        Unary::Invert => each(x, y, |x| !x),
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => y.copy_from_slice(x),
        _ => unreachable!("{function:?} takes floats"),
    }
}

/// The remainder with the sign of the divisor.
fn modulo(a: f32, b: f32) -> f32 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

pub fn binary_floats(function: Binary, a: &[f32], b: &[f32], y: &mut [f32]) {
    match function {
        Binary::Add => pointwise!(y, |a, b| a + b),
        Binary::Sub => pointwise!(y, |a, b| a - b),
        Binary::Mul | Binary::And => pointwise!(y, |a, b| a * b),
        Binary::Div => pointwise!(y, |a, b| a / b),
        Binary::Maximum | Binary::Or => pointwise!(y, |a, b| if a > b || a.is_nan() { a } else { b }),
        Binary::Minimum => pointwise!(y, |a, b| if a < b || a.is_nan() { a } else { b }),
        Binary::Equal => pointwise!(y, |a, b| truth(a == b)),
        Binary::NotEqual | Binary::Xor => pointwise!(y, |a, b| truth(a != b)),
        Binary::Less => pointwise!(y, |a, b| truth(a < b)),
        Binary::LessEqual => pointwise!(y, |a, b| truth(a <= b)),
        Binary::Greater => binary_floats(Binary::Less, b, a, y),
        Binary::GreaterEqual => binary_floats(Binary::LessEqual, b, a, y),
        Binary::Pow => each_pair(a, b, y, f32::powf),
        Binary::FloorDiv => {
            each_pair(a, b, y, |a, b| if b == 0.0 { a / b } else { ((a - modulo(a, b)) / b).round() });
        }
        Binary::Remainder => each_pair(a, b, y, modulo),
        Binary::TruncDiv => each_pair(a, b, y, |a, b| (a / b).trunc()),
        Binary::Fmod => each_pair(a, b, y, |a, b| a % b),
        Binary::Atan2 => each_pair(a, b, y, f32::atan2),
        Binary::MulOrZero => pointwise!(y, |a, b| if (a == 0.0) | (b == 0.0) { 0.0 } else { a * b }),
        Binary::ShiftLeft | Binary::ShiftRight => unreachable!("shifts take integers"),
    }
}

/// A negative exponent gives the whole part of the true power.
fn power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent.unsigned_abs());
    while bits > 0 {
        result = if bits & 1 == 1 { result.wrapping_mul(base) } else { result };
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

/// Results wrap, and a division by zero gives zero, as in NumPy.
pub fn binary_integers(function: Binary, a: &[i64], b: &[i64], y: &mut [i64]) {
    let quotient = |a: i64, b: i64| if b == 0 { 0 } else { a.wrapping_div(b) };
    let rest = |a: i64, b: i64| a.checked_rem(b).unwrap_or(0);
    let rounds_down = |a: i64, b: i64| rest(a, b) != 0 && (a < 0) != (b < 0);
    let bits = |count: i64| u32::try_from(count).unwrap_or(u32::MAX);
    match function {
        Binary::Add => each_pair(a, b, y, i64::wrapping_add),
        Binary::Sub => each_pair(a, b, y, i64::wrapping_sub),
        Binary::Mul | Binary::MulOrZero => each_pair(a, b, y, i64::wrapping_mul),
        Binary::Maximum => each_pair(a, b, y, i64::max),
        Binary::Minimum => each_pair(a, b, y, i64::min),
        Binary::Pow => each_pair(a, b, y, power),
        Binary::FloorDiv => each_pair(a, b, y, |a, b| quotient(a, b) - i64::from(rounds_down(a, b))),
        Binary::Remainder => each_pair(a, b, y, |a, b| rest(a, b) + if rounds_down(a, b) { b } else { 0 }),
        Binary::TruncDiv => each_pair(a, b, y, quotient),
        Binary::Fmod => each_pair(a, b, y, rest),
        Binary::And => each_pair(a, b, y, |a, b| a & b),
        Binary::Or => each_pair(a, b, y, |a, b| a | b),
        Binary::Xor => each_pair(a, b, y, |a, b| a ^ b),
        Binary::ShiftLeft => each_pair(a, b, y, |a, b| a.unbounded_shl(bits(b))),
        Binary::ShiftRight => each_pair(a, b, y, |a, b| a.unbounded_shr(bits(b))),
        _ => unreachable!("{function:?} gives no integers"),
    }
}

/// A comparison from the order of each pair, which is `None` beside NaN.
pub fn compare<A: Copy, B: Copy>(
    function: Binary,
    a: &[A],
    b: &[B],
    y: &mut [f32],
    order: impl Fn(A, B) -> Option<std::cmp::Ordering>,
) {
    // For less, equal, greater and unordered.
    let outcomes = match function {
        Binary::Equal => [0.0, 1.0, 0.0, 0.0],
        Binary::NotEqual => [1.0, 0.0, 1.0, 1.0],
        Binary::Less => [1.0, 0.0, 0.0, 0.0],
        Binary::LessEqual => [1.0, 1.0, 0.0, 0.0],
        Binary::Greater => [0.0, 0.0, 1.0, 0.0],
        _ => [0.0, 1.0, 1.0, 0.0],
    };
    each_pair(a, b, y, |a, b| outcomes[order(a, b).map_or(3, |order| (order as isize + 1) as usize)]);
}

pub fn select_floats(condition: &[f32], a: &[f32], b: &[f32], y: &mut [f32]) {
    pointwise!(y, |condition, a, b| if condition != 0.0 { a } else { b });
}

pub fn select_integers(condition: &[f32], a: &[i64], b: &[i64], y: &mut [i64]) {
    for (index, y) in y.iter_mut().enumerate() {
        *y = if condition[index] != 0.0 { a[index] } else { b[index] };
    }
}

/// Rounds to what `dtype` holds.
pub fn floats_to_floats(dtype: DType, x: &[f32], y: &mut [f32]) {
    match dtype {
        DType::BOOL => pointwise!(y, |x| truth(x != 0.0)),
        DType::F16 => each(x, y, |x| f16::from_f32(x).to_f32()),
        DType::BF16 => each(x, y, |x| bf16::from_f32(x).to_f32()),
        _ => y.copy_from_slice(x),
    }
}

pub fn integers_to_floats(x: &[i64], y: &mut [f32]) {
    vectorized!(each(x, y, |x| x as f32));
}

/// Cuts towards zero, and gives the nearest end to what lies outside `dtype`.
pub fn floats_to_integers(dtype: DType, x: &[f32], y: &mut [i64]) {
    let (least, most) = dtype.range().into_inner();
    each(x, y, |x| (x as i64).clamp(least, most));
}

/// Keeps the bits that `dtype` holds.
pub fn wrap(dtype: DType, x: &[i64], y: &mut [i64]) {
    let (unused, is_signed) = (64 - 8 * dtype.size() as u32, *dtype.range().start() < 0);
    each(x, y, |x| if is_signed { x << unused >> unused } else { ((x as u64) << unused >> unused) as i64 });
}
