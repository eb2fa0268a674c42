//! Holds each pointwise function to the bound that docs/accuracy.md states for it, over the whole range of F32.

use ggml::ops::Placement::New;
use ggml::ops::unary;
use ggml::tensor::{Context, UnaryOp};

use super::harness::*;
use super::unary::exact;
use crate::it::rounds;

/// The bound in the row of the table that names `function`.
fn stated_bound(function: &str) -> f64 {
    let rows =
        include_str!("../../../docs/accuracy.md").lines().filter_map(|line| line.strip_prefix('|')?.split_once('|'));
    let mut own = rows.filter(|(names, _)| names.contains(&format!("`{function}`")));
    own.find_map(|(_, rest)| rest.split('|').next()?.trim().parse().ok())
        .unwrap_or_else(|| panic!("{function} has no bound"))
}

/// In units of the spacing of floats at `expected`.
fn ulps(found: f64, expected: f64) -> f64 {
    if (found.is_infinite() && found as f32 == expected as f32) || (found.is_nan() && expected.is_nan()) {
        return 0.0;
    }
    let binade = f64::from_bits(expected.to_bits() & 0x7ff << 52).max(f32::MIN_POSITIVE.into());
    let error = (found - expected).abs() / (binade * f64::from(f32::EPSILON));
    if error.is_nan() { f64::INFINITY } else { error }
}

/// The special values, random bit patterns, and the ranges where the functions bend and where they underflow.
fn inputs(seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut inputs =
        vec![0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 3.0, 88.72283, 88.72284, f32::MAX, f32::INFINITY, f32::NAN];
    for _ in 0..4000 {
        inputs.push(f32::from_bits(random.u32(..)));
        inputs.extend([2.0, 16.0, 120.0].map(|range| (random.f64() * range) as f32));
    }
    inputs.iter().flat_map(|&x| [x, -x]).collect()
}

fn check(
    name: &str,
    build: impl Fn(&Context, TensorRef) -> Result<TensorRef>,
    reference: impl Fn(f64) -> f64,
) -> Result<()> {
    let mut worst = (0.0, 0.0);
    for seed in 0..rounds() {
        let (ctx, inputs) = (&Context::growing(false)?, inputs(seed));
        let x = ctx.new_tensor(Type::F32, [inputs.len(), 1, 1, 1])?;
        bytes_of(x).copy_from_slice(bytemuck::cast_slice(&inputs));
        let y = build(ctx, x)?;
        compute(ctx, y)?;
        for (&x, &y) in inputs.iter().zip(bytemuck::cast_slice::<u8, f32>(bytes_of(y))) {
            let error = ulps(y.into(), reference(x.into()));
            worst = if error > worst.0 { (error, x) } else { worst };
        }
    }
    println!("{name}: {:.2} ULP at {:e}", worst.0, worst.1);
    assert!(worst.0 <= stated_bound(name), "{name}({:e}) is off by {} ULP", worst.1, worst.0);
    Ok(())
}

#[test]
fn every_function_keeps_its_bound() -> Result<()> {
    for &kind in UnaryOp::ALL.iter().filter(|&&kind| kind != UnaryOp::Xielu) {
        let build = |ctx: &_, x| unary::unary(ctx, x, kind, New);
        let ctx = Context::growing(true)?;
        let name =
            ggml::ops::describe(build(&ctx, ctx.new_tensor(Type::F32, [1; 4])?)?).to_string_lossy().to_lowercase();
        check(&name, |ctx, x| unary::unary(ctx, x, kind, New), |x| exact(kind, x))?;
    }
    check("sqr", |ctx, x| unary::sqr(ctx, x, New), |x| x * x)?;
    check("sqrt", |ctx, x| unary::sqrt(ctx, x, New), f64::sqrt)?;
    check("log", |ctx, x| unary::log(ctx, x, New), f64::ln)?;
    check("sin", |ctx, x| unary::sin(ctx, x, New), f64::sin)?;
    check("cos", |ctx, x| unary::cos(ctx, x, New), f64::cos)
}
