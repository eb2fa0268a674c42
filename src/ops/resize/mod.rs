//! Interpolation. It is separable: each row of the result blends a few rows of the input, and then resamples the blend.

mod taps;

use taps::{Scale, Tap};

use super::Placement::New;
use super::formula::{Formula, along};
use super::{Backward, Node, OpDef, generate, legal, matmul, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, Scratch, ViewMut};
use crate::raw::Raw;
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const UPSCALE: OpDef = OpDef::new(c"UPSCALE", c"upscale(x)").run(run).grad(grad);

/// How to interpolate along the first two dimensions.
///
/// C: enum ggml_scale_mode in ggml.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleMode {
    Nearest = 0,
    Bilinear = 1,
    Bicubic = 2,
}
c_enum!(ScaleMode, "scale mode", [Nearest, Bilinear, Bicubic]);

/// C: enum ggml_scale_mode
pub type RawScaleMode = Raw<ScaleMode>;

/// Bits that may be added to a scale mode.
///
/// C: enum ggml_scale_flag in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleFlag {
    /// The centres of the first and last pixels coincide, rather than the outer edges.
    AlignCorners = 256,
    /// Widens the bilinear filter when shrinking, so that every pixel counts.
    Antialias = 512,
}

#[derive(Clone, Copy)]
struct Mode {
    filter: ScaleMode,
    aligns_corners: bool,
    antialiases: bool,
}

impl Mode {
    fn new(bits: u32) -> Result<Self> {
        let (aligned, smooth) = (ScaleFlag::AlignCorners as u32, ScaleFlag::Antialias as u32);
        // The mode is the lowest byte, and unknown flags are ignored.
        let filter = RawScaleMode::new((bits as u8).into()).get()?;
        ensure!(bits & smooth == 0 || filter == ScaleMode::Bilinear, "only bilinear interpolation can antialias");
        Ok(Self { filter, aligns_corners: bits & aligned != 0, antialiases: bits & smooth != 0 })
    }
}

/// The mode along one dimension: channels and images are picked, never blended.
fn bits_along(bits: u32, dim: usize) -> u32 {
    if dim < 2 { bits } else { ScaleMode::Nearest as u32 }
}

fn scales(bits: u32, from: Shape, to: Shape) -> Result<[Scale; 4]> {
    let along = |dim| Scale::new(Mode::new(bits_along(bits, dim))?, from[dim], to[dim]);
    Ok([along(0)?, along(1)?, along(2)?, along(3)?])
}

/// `mode` is a [`ScaleMode`] with any [`ScaleFlag`]s.
pub fn interpolate(ctx: &Context, a: TensorRef, shape: Shape, mode: u32) -> Result<TensorRef> {
    scales(mode, a.shape(), shape).map_err(|error| error.context(format_args!("{a} to {shape:?}")))?;
    legal::on_behalf_of(ctx, a, legal::dtype(ctx, a, &[Type::F32])?, New, |a, _| {
        Ok(node(ctx, Op::Upscale, Type::F32, shape, [a])?.with_params(mode))
    })
}

pub fn upscale(ctx: &Context, a: TensorRef, factor: i32, mode: u32) -> Result<TensorRef> {
    let (factor, [width, height, n2, n3]) = (super::sliding::positive(factor, "scale factor")?, a.shape());
    interpolate(ctx, a, [width.saturating_mul(factor), height.saturating_mul(factor), n2, n3], mode)
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (input, output) = (exec.input(node.src(0)?)?, dst);
    let (input, width) = (input.view(), output.shape()[0]);
    let [x, y, channel, image] = scales(node.params(), input.shape(), output.shape())?;
    let ((x_taps, x_bounds), (y_taps, y_bounds)) = (x.table()?, y.table()?);
    let (x_taps, x_bounds, y_taps, y_bounds) = (&x_taps[..x_bounds[width]], &*x_bounds, &*y_taps, &*y_bounds);
    let (place, repeats) = (output.raw(), repeats(x_taps, input.shape()[0], width));
    let resample = |row: &[f32], results: &mut [f32]| match repeats {
        Some(times) => repeat_each(row, times, results),
        None => resample(row, x_taps, x_bounds, results),
    };
    exec.write(output, |values: &mut [f32]| {
        exec.workers.for_chunks(values, width, 2 * x_taps.len() + input.shape()[0], |first, rows| {
            let (mut reader, mut blend) = (RowReader::new(input), Scratch::<f32>::new(input.shape()[0])?);
            for ([i1, i2, i3], results) in place.rows(first..first + rows.len() / width).zip(rows.chunks_mut(width)) {
                let (taps, i2, i3) = (&y_taps[y_bounds[i1]..y_bounds[i1 + 1]], channel.nearest(i2), image.nearest(i3));
                if let [only] = taps {
                    resample(reader.row([only.input as usize, i2, i3])?, results);
                    continue;
                }
                blend.fill(0.0);
                for &Tap { input, weight } in taps {
                    let row = reader.row([input as usize, i2, i3])?;
                    vectorized!(for (sum, x) in blend.iter_mut().zip(row) {
                        *sum += weight * x;
                    });
                }
                resample(&blend, results);
            }
            Ok(())
        })
    })
}

/// How often each input is copied, if that is all that the taps do.
fn repeats(taps: &[Tap], inputs: usize, outputs: usize) -> Option<usize> {
    let times = outputs.checked_div(inputs).filter(|times| times * inputs == outputs && taps.len() == outputs)?;
    taps.iter().enumerate().all(|(output, tap)| tap.input as usize == output / times).then_some(times)
}

fn repeat_each(row: &[f32], times: usize, results: &mut [f32]) {
    vectorized!(match times {
        2 => results.as_chunks_mut().0.iter_mut().zip(row).for_each(|(pair, &x)| *pair = [x; 2]),
        _ => results.chunks_exact_mut(times).zip(row).for_each(|(copies, &x)| copies.fill(x)),
    })
}

/// A lone tap has a weight of one.
fn resample(row: &[f32], taps: &[Tap], bounds: &[usize], results: &mut [f32]) {
    if taps.len() == results.len() {
        results.iter_mut().zip(taps).for_each(|(result, tap)| *result = row[tap.input as usize]);
        return;
    }
    let term = |tap: &Tap| tap.weight * row[tap.input as usize];
    for (result, bounds) in results.iter_mut().zip(bounds.windows(2)) {
        *result = match &taps[bounds[0]..bounds[1]] {
            [a, b] => term(a) + term(b),
            [a, b, c, d] => term(a) + term(b) + term(c) + term(d),
            taps => taps.iter().map(term).sum(),
        };
    }
}

/// Transposes the map of each dimension, which interpolating the numbers or the unit vectors reveals.
fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, from, to) = (Formula(ctx), node.operand(0)?.shape(), node.shape());
    let back = |rows, dim: usize| {
        let (bits, len) = (bits_along(node.params(), dim), from[dim]);
        if Mode::new(bits)?.filter == ScaleMode::Nearest {
            return f.scattered(rows, interpolate(ctx, generate::numbers(ctx, len)?, [to[dim], 1, 1, 1], bits)?, len);
        }
        let units = generate::diag(ctx, generate::fill(ctx, generate::numbers(ctx, len)?, 1.0, New)?)?;
        matmul::out_prod(ctx, rows, interpolate(ctx, units, [len, to[dim], 1, 1], bits)?)
    };
    let mut resized = (0..4).filter(|&dim| from[dim] != to[dim]);
    step.source(0, |_| resized.try_fold(grad, |grad, dim| along(ctx, grad, dim, |rows| back(rows, dim))))
}
