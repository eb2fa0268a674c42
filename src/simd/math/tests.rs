use super::*;

unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x * gate`, with its limit where the gate has closed.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}

/// In units of the spacing of floats at `expected`.
fn ulps(found: f32, expected: f64) -> f64 {
    if found == expected as f32 && found.is_infinite() || found.is_nan() && expected.is_nan() {
        return 0.0;
    }
    let binade = f64::from_bits(expected.to_bits() & 0x7ff << 52).max(f32::MIN_POSITIVE.into());
    let error = (f64::from(found) - expected).abs() / (binade * f64::from(f32::EPSILON));
    if error.is_nan() { f64::INFINITY } else { error }
}

/// The special values, random bit patterns, and the ranges where the functions bend and where they underflow.
fn sweep() -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut inputs =
        vec![0.0, 1e-45, f32::MIN_POSITIVE, 1.0, PI, 88.72283, 88.72284, f32::MAX, f32::INFINITY, f32::NAN];
    for _ in 0..4000 {
        inputs.push(f32::from_bits(random.u32(..)));
        inputs.extend([2.0, 16.0, 120.0].map(|range| (random.f64() * range) as f32));
    }
    inputs.iter().flat_map(|&x| [x, -x]).collect()
}

#[test]
fn every_function_keeps_its_bound() {
    type Case = (&'static str, f64, fn(f32) -> f32, fn(f64) -> f64, fn(f32) -> bool);
    let [all, near]: [fn(f32) -> bool; 2] = [|_| true, |x| x.abs() <= NEAR || !x.is_finite()];
    let cases: [Case; 14] = [
        ("exp", 3.0, exp, f64::exp, all),
        ("exp_nonpositive", 6.0, exp_nonpositive, f64::exp, |x| !(x > 0.0 || (-105.0..-87.0).contains(&x))),
        ("expm1", 2.0, expm1, f64::exp_m1, all),
        ("log", 2.0, log, f64::ln, all),
        ("tanh", 3.0, tanh, f64::tanh, all),
        ("sin", 3.0, sin_near, f64::sin, near),
        ("cos", 3.0, cos_near, f64::cos, near),
        ("sigmoid", 4.0, sigmoid, logistic, all),
        ("sigmoid_slope", 4.0, sigmoid_slope, |x| logistic(x) * logistic(-x), all),
        ("softplus", 4.0, softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), all),
        ("silu", 5.0, silu, |x| gated(x, logistic(x)), all),
        ("gelu_quick", 5.0, gelu_quick, |x| gated(x, logistic(1.702 * x)), all),
        ("gelu", 5.0, gelu, |x| gated(x, logistic((8.0 / exact::PI).sqrt() * (x + 0.044715 * x * x * x))), all),
        ("gelu_erf", 8.0, gelu_erf, |x| gated(x, 0.5 * erfc(-x / exact::SQRT_2)), all),
    ];
    let inputs = sweep();
    for (name, bound, function, reference, in_domain) in cases {
        let errors = inputs.iter().filter(|&&x| in_domain(x)).map(|&x| (ulps(function(x), reference(x.into())), x));
        let (worst, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        assert!(worst <= bound, "{name}({x:e}) is {:e}, off by {worst} ULP", function(x));
    }
}

/// It crosses zero, so its bound is absolute.
#[test]
fn the_slope_of_silu_is_accurate() {
    for x in sweep().into_iter().filter(|x| !x.is_nan()) {
        let wide = f64::from(x);
        let expected = logistic(wide) + gated(wide, logistic(wide) * logistic(-wide));
        assert!((f64::from(silu_slope(x)) - expected).abs() < 2e-7, "at {x:e}");
    }
    assert!(silu_slope(f32::NAN).is_nan());
}

#[test]
fn limits_are_exact() {
    assert_eq!([0.0, -88.0, f32::MIN, f32::NEG_INFINITY].map(exp_nonpositive), [1.0, 0.0, 0.0, 0.0]);
    assert_eq!([exp(0.0), log(1.0), sigmoid(0.0), tanh(50.0), expm1(-50.0)], [1.0, 0.0, 0.5, 1.0, -1.0]);
    for function in [exp, sigmoid, softplus, silu, gelu, gelu_quick, gelu_erf] {
        assert_eq!(function(f32::NEG_INFINITY), 0.0);
    }
}
