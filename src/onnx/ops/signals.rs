//! Fourier transforms and their windows.

use std::f64::consts::TAU;

use super::Entry;
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Operator, plain, single};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;
use crate::sys::memory::try_collect;

pub const OPERATORS: &[Entry] = &[
    ("DFT", 1..=3, dft),
    ("STFT", 2..=4, stft),
    ("HannWindow", 1..=1, |node| window(node, [0.5, 0.5, 0.0])),
    ("HammingWindow", 1..=1, hamming),
    ("BlackmanWindow", 1..=1, |node| window(node, [0.42, 0.5, 0.08])),
];

/// Cuts `[..., points, 1 or 2]` or pads it to so many complex points.
fn complex(x: &Tensor, points: usize) -> Result<Tensor> {
    ensure!((1..=2).contains(&x.len(-1)?), "the last axis of {x:?} must hold real or complex numbers");
    x.pad(&[[0, points as isize - x.len(-2)? as isize], [0, 2 - x.len(-1)? as isize]], 0.0)
}

fn forward(x: &Tensor, points: usize, is_one_sided: bool) -> Result<Tensor> {
    complex(x, points)?.fft()?.narrow(-2, 0..if is_one_sided { points / 2 + 1 } else { points })
}

fn dft(node: &mut Setup) -> Result<Operator> {
    let (is_inverse, is_one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let fixed = if node.opset < 20 { node.int("axis", 1)? } else { -2 };
    plain(move |call| {
        let axis = call.value(0)?.axis(call.maybe_int(2)?.unwrap_or(fixed))?;
        ensure!(axis + 1 < call.value(0)?.axes(), "the last axis holds the parts of a number, and has no transform");
        let x = call.tensor(0)?.transpose(axis as isize, -2)?;
        let whole = if is_inverse && is_one_sided { 2 * x.len(-2)?.saturating_sub(1) } else { x.len(-2)? };
        let points = call.maybe(1).map_or(Ok(whole), |_| call.count(1))?;
        let result = match (is_inverse, is_one_sided) {
            (false, _) => forward(&x, points, is_one_sided),
            (true, false) => complex(&x, points)?.ifft(),
            (true, true) => complex(&x, points / 2 + 1)?.irfft(points)?.expand_dims(-1),
        };
        result?.transpose(axis as isize, -2)
    })
}

/// Exporters write a phase as `atan(imaginary / real)`, turned by the signs of both. That is NaN for an exact 0, and on the
/// wrong side of the cut for an exactly real number, so models count on rounding errors. These stand in for them,
/// in models that take phases.
const NUDGE: [f32; 2] = [1e-18, 1e-24];

fn stft(node: &mut Setup) -> Result<Operator> {
    let (is_one_sided, takes_phases) = (node.flag("onesided", true)?, node.takes_phases());
    plain(move |call| {
        let (signal, window) = (call.tensor(0)?, call.maybe_tensor(2)?);
        let signal = if signal.axes() == 2 { signal.expand_dims(2)? } else { signal.clone() };
        let len = if call.maybe(3).is_some() { call.count(3)? } else { call.tensor(2)?.elements() };
        ensure!(signal.axes() == 3 && window.is_none_or(|window| window.shape() == [len]), "its shapes do not fit");
        let frames = signal.transpose(1, 2)?.frames(len, call.count(1)?)?;
        let frames = window.map_or(Ok(frames.clone()), |window| &frames * window)?;
        let spectra = forward(&frames.permute(&[0, 2, 3, 1])?, len, is_one_sided)?;
        if takes_phases { spectra + Tensor::new(&NUDGE, &[2]) } else { Ok(spectra) }
    })
}

fn hamming(node: &mut Setup) -> Result<Operator> {
    let defaults = if node.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
    let (alpha, beta) = (node.float("alpha", defaults[0])?, node.float("beta", defaults[1])?);
    window(node, [alpha.into(), beta.into(), 0.0])
}

/// A sum of cosines.
fn window(node: &mut Setup, [a, b, c]: [f64; 3]) -> Result<Operator> {
    let (is_periodic, dtype) = (node.flag("periodic", true)?, node.dtype("output_datatype")?.unwrap_or(DType::F32));
    single(move |call| {
        let len = call.count(0)?;
        let step = TAU / (len as f64 - if is_periodic { 0.0 } else { 1.0 });
        let at = |index: usize| (a - b * (step * index as f64).cos() + c * (2.0 * step * index as f64).cos()) as f32;
        Value::typed(Tensor::new(&try_collect((0..len).map(at))?, &[len])?, dtype)
    })
}
