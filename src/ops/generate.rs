//! Tensors made from a pattern.

use super::composed::narrowed;
use super::copy::{cast, cpy};
use super::formula::{Formula, shaped};
use super::repeat::repeat;
use super::view::strided;
use super::{Backward, Node, OpDef, Placement, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Scratch, View, ViewMut};
use crate::raw::Raw;
use crate::simd::angle;
use crate::tensor::{Context, Layout, Op, Shape, TensorRef, UnaryOp};

pub const DIAG: OpDef = OpDef::new(c"DIAG", c"diag(x)").run(run_diag).grad(diag_grad);
pub const ARANGE: OpDef = OpDef::new(c"ARANGE", c"arange(start, stop, step)").run(run_arange);
pub const TIMESTEP_EMBEDDING: OpDef =
    OpDef::new(c"TIMESTEP_EMBEDDING", c"timestep_embedding(timesteps, dim, max_period)")
        .run(run_timesteps)
        .grad(timesteps_grad);
pub const TRI: OpDef = OpDef::new(c"TRI", c"tri(x)").run(run_tri).grad(tri_grad);
pub const FILL: OpDef = OpDef::new(c"FILL", c"fill(x, c)").run(run_fill).in_place().row_local().constant_in(0);

/// `f32` holds every integer up to here.
const EXACT_INTEGERS: usize = 1 << 24;

/// The triangle that `ggml_tri` keeps, with or without the diagonal.
///
/// C: enum ggml_tri_type in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriType {
    UpperDiag = 0,
    Upper = 1,
    LowerDiag = 2,
    Lower = 3,
}
c_enum!(TriType, "triangle type", [UpperDiag, Upper, LowerDiag, Lower]);

/// C: enum ggml_tri_type
pub type RawTriType = Raw<TriType>;

/// Turns each matrix of one row into a square one with that row on its diagonal.
pub fn diag(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    let [len, rows, n2, n3] = a.shape();
    ensure!(rows == 1, "each matrix of {a} must be a single row");
    ensure!(!a.dtype().is_quantized(), "{a} is quantized; cast it to f32 first");
    node(ctx, Op::Diag, a.dtype(), [len, len, n2, n3], [a])
}

/// `start`, `start + step` and so on below `stop`, as F32.
pub fn arange(ctx: &Context, start: f32, stop: f32, step: f32) -> Result<TensorRef> {
    let count = ((stop - start) / step).ceil();
    ensure!(stop > start && step > 0.0 && count.is_finite(), "steps of {step} do not lead up from {start} to {stop}");
    Ok(node(ctx, Op::Arange, Type::F32, [count as usize, 1, 1, 1], None::<TensorRef>)?.with_params([start, stop, step]))
}

/// `0..count` as F32, for indices that are computed in the graph.
pub fn numbers(ctx: &Context, count: usize) -> Result<TensorRef> {
    check_countable(count)?;
    Ok(node(ctx, Op::Arange, Type::F32, [count, 1, 1, 1], None::<TensorRef>)?.with_params([0.0, count as f32, 1.0]))
}

/// Graphs calculate indices in F32.
pub(super) fn check_countable(count: usize) -> Result<()> {
    ensure!(count <= EXACT_INTEGERS, Unsupported: "this needs {count} computed indices, and the limit is {EXACT_INTEGERS}");
    Ok(())
}

/// Zeros that are computed, so that they need no data from the caller.
pub fn zeros(ctx: &Context, dtype: Type, shape: Shape) -> Result<TensorRef> {
    repeat(ctx, legal::dtype(ctx, numbers(ctx, 1)?, &[dtype])?, shape)
}

/// For each timestep a row of `dim / 2` cosines, as many sines, and a zero if `dim` is odd.
pub fn timestep_embedding(ctx: &Context, timesteps: TensorRef, dim: i32, max_period: i32) -> Result<TensorRef> {
    ensure!(timesteps.shape()[1..] == [1; 3], "the timesteps {timesteps} must be a vector");
    ensure!(
        dim >= 0 && max_period > 0,
        "dim must not be negative and max_period must be positive, not {dim} and {max_period}"
    );
    let shape = [dim as usize, timesteps.shape()[0], 1, 1];
    Ok(node(ctx, Op::TimestepEmbedding, Type::F32, shape, [timesteps])?.with_params([dim, max_period]))
}

/// Zeroes each square matrix outside a triangle.
pub fn tri(ctx: &Context, a: TensorRef, kept: TriType) -> Result<TensorRef> {
    ensure!(legal::float(a)?.shape()[0] == a.shape()[1], "the matrices of {a} must be square");
    let a = legal::contiguous(ctx, a)?;
    Ok(node_like(ctx, Op::Tri, a, Placement::New, [a])?.with_params(kept as i32))
}

/// The type and shape of `a`, with `value` everywhere.
pub fn fill(ctx: &Context, a: TensorRef, value: f32, placement: Placement) -> Result<TensorRef> {
    if matches!(a.dtype(), Type::F32 | Type::F16) && a.layout().is_contiguous() {
        return Ok(node_like(ctx, Op::Fill, a, placement, [a])?.with_params(value));
    }
    let block = repeat(ctx, fill(ctx, numbers(ctx, 1)?, value, Placement::New)?, [a.dtype().block_len(), 1, 1, 1])?;
    let filled = repeat(ctx, cast(ctx, block, a.dtype())?, a.shape())?;
    if placement == Placement::InPlace { cpy(ctx, filled, a) } else { Ok(filled) }
}

fn set_all(exec: &Exec, value: f32, target: ViewMut) -> Result<()> {
    exec.repeat(View::over(&[value], [1; 4]).into(), target)
}

fn run_fill(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    set_all(exec, node.params(), dst)
}

/// The diagonals of square matrices, as matrices of one row.
fn diagonals(mut matrices: Layout) -> Layout {
    (matrices.shape[1], matrices.strides[0]) = (1, matrices.strides[0] + matrices.strides[1]);
    matrices
}

fn run_diag(node: &Node, mut dst: ViewMut, exec: &Exec) -> Result<()> {
    let (source, layout) = (exec.input(node.src(0)?)?, diagonals(*dst.layout()));
    set_all(exec, 0.0, dst.by_ref())?;
    exec.copy(source.view(), dst.window(layout, 0)?)
}

fn run_arange(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let [start, _, step] = node.params::<[f32; 3]>().map(f64::from);
    exec.write(dst, |values: &mut [f32]| {
        exec.workers.for_chunks(values, 1024, 1024, |first, values| {
            for (run, values) in (first..).zip(values.chunks_mut(1024)) {
                let base = (1024 * run) as f64;
                vectorized!(
                    values
                        .iter_mut()
                        .zip(0..1024)
                        .for_each(|(value, i)| *value = (start + step * (base + f64::from(i))) as f32)
                );
            }
            Ok(())
        })
    })
}

fn run_timesteps(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let ([dim, count, ..], max_period) = (dst.shape(), f64::from(node.params::<[i32; 2]>()[1]));
    let (timesteps, half, reference) = (exec.read::<f64>(node.src(0)?)?, dim / 2, exec.is_reference());
    ensure!(timesteps.len() == count && count == dst.layout().rows(), "it needs {count} timesteps");
    let (mut frequencies, ratio) = (Scratch::new(half)?, max_period.powf(-1.0 / half as f64));
    frequencies.iter_mut().fold(1.0, |frequency, slot| {
        *slot = frequency;
        frequency * ratio
    });
    let (timesteps, frequencies) = (&*timesteps, &*frequencies);
    exec.map_rows(dst, [], 4, |[step, ..], [], row| {
        let mut angles = Scratch::new(half)?;
        angles.iter_mut().zip(frequencies).for_each(|(angle, frequency)| *angle = timesteps[step] * frequency);
        let (cosines, rest) = row.split_at_mut(half);
        angle::sines_and_cosines(&angles, reference, rest, cosines);
        rest[half..].fill(0.0);
        Ok(())
    })
}

fn run_tri(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (source, kept) = (node.src(0)?, RawTriType::new(node.params()).get()?);
    let [len, rows, ..] = source.shape();
    ensure!(source.shape() == dst.shape() && len == rows, "its source is {}", source.layout());
    exec.map_rows(dst, [source], 1, |[row, ..], [x], y| {
        let kept = match kept {
            TriType::UpperDiag => row..len,
            TriType::Upper => row + 1..len,
            TriType::LowerDiag => 0..row + 1,
            TriType::Lower => 0..row,
        };
        y[..kept.start].fill(0.0);
        y[kept.end..].fill(0.0);
        y[kept.clone()].copy_from_slice(&x[kept]);
        Ok(())
    })
}

fn diag_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |_| strided(ctx, grad, diagonals(grad.layout()), 0))
}

fn tri_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |_| tri(ctx, grad, RawTriType::new(node.params()).get()?))
}

fn timesteps_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, half, max_period) = (Formula(ctx), node.shape()[0] / 2, node.param::<i32>(1) as f32);
    step.source(0, |timesteps| {
        if half == 0 {
            return f.zeros_like(timesteps);
        }
        let part = |rows, index: usize| narrowed(ctx, rows, 0, index * half..(index + 1) * half);
        let turned = f.sub(f.mul(part(grad, 1)?, part(node, 0)?)?, f.mul(part(grad, 0)?, part(node, 1)?)?)?;
        let frequencies = f.apply(UnaryOp::Exp, f.scale(numbers(ctx, half)?, -max_period.ln() / half as f32)?)?;
        shaped(ctx, f.dots(turned, frequencies)?, timesteps.shape())
    })
}
