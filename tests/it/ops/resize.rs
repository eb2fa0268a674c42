use ggml::ops::resize::{self, ScaleFlag, ScaleMode};

use super::harness::*;

cases![nearest, bilinear, bicubic, antialiased];

fn nearest(d: &Draw) -> Result<Check> {
    resized(d, ScaleMode::Nearest, d.flip(), false)
}

fn bilinear(d: &Draw) -> Result<Check> {
    resized(d, ScaleMode::Bilinear, d.flip(), false)
}

fn bicubic(d: &Draw) -> Result<Check> {
    resized(d, ScaleMode::Bicubic, d.flip(), false)
}

fn antialiased(d: &Draw) -> Result<Check> {
    resized(d, ScaleMode::Bilinear, false, true)
}

/// Keys's kernel with a slope of -3/4.
fn cubic(x: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => 1.25 * x.powi(3) - 2.25 * x * x + 1.0,
        x @ ..2.0 => -0.75 * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0),
        _ => 0.0,
    }
}

/// The inputs of one output, with their weights.
fn taps(mode: ScaleMode, aligned: bool, smooth: bool, [from, to]: [usize; 2], output: usize) -> Vec<(usize, f64)> {
    let shorter = usize::from(aligned && from > 1 && to > 1);
    let (ratio, half) = ((from - shorter) as f64 / (to - shorter) as f64, if aligned { 0.0 } else { 0.5 });
    let centre = (output as f64 + half) * ratio - half;
    let around = |kernel: fn(f64) -> f64| {
        let inputs = (-1..3).map(|offset| centre.floor() + f64::from(offset));
        inputs.map(|input| ((input as usize).min(from - 1), kernel(input - centre))).collect()
    };
    match mode {
        ScaleMode::Nearest => vec![(output * (from - shorter) / (to - shorter), 1.0)],
        ScaleMode::Bicubic => around(cubic),
        ScaleMode::Bilinear if !smooth => around(|x| (1.0 - x.abs()).max(0.0)),
        ScaleMode::Bilinear => {
            let weight = |input: usize| (1.0 - (input as f64 - centre).abs() / ratio.max(1.0)).max(0.0);
            let total: f64 = (0..from).map(weight).sum();
            (0..from).map(|input| (input, weight(input) / total)).filter(|tap| tap.1 > 0.0).collect()
        }
    }
}

fn resized(d: &Draw, mode: ScaleMode, aligned: bool, smooth: bool) -> Result<Check> {
    let [from, to] = [(); 2].map(|()| [d.size(14, 150), d.size(9, 80), d.size(3, 3), d.int(1..3)]);
    let flags =
        (u32::from(aligned) * ScaleFlag::AlignCorners as u32) | (u32::from(smooth) * ScaleFlag::Antialias as u32);
    let a = d.float(from);
    d.expect(resize::interpolate(d.ctx, a, to, mode as u32 | flags)?, move |v| {
        (0..4).fold(v[a].clone(), |x, dim| {
            let (mode, aligned) = if dim < 2 { (mode, aligned) } else { (ScaleMode::Nearest, false) };
            let all: Vec<_> =
                (0..to[dim]).map(|output| taps(mode, aligned, smooth, [from[dim], to[dim]], output)).collect();
            let blend = |i: Shape| all[i[dim]].iter().map(|&(input, weight)| weight * x[with(i, dim, input)]).sum();
            Array::from_fn(with(x.shape, dim, to[dim]), blend)
        })
    })
}
