//! Repeating, its gradient, and concatenation.

use super::view::strided;
use super::{Backward, Node, OpDef, legal, node};
use crate::error::Result;
use crate::kernel::{Exec, Scratch, ViewMut};
use crate::simd::reduce;
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const REPEAT: OpDef = OpDef::new(c"REPEAT", c"repeat(x)").run(run_repeat).supports(keeps_type).grad(repeat_grad);
pub const REPEAT_BACK: OpDef = OpDef::new(c"REPEAT_BACK", c"repeat_back(x)").run(run_back).grad(back_grad);
pub const CONCAT: OpDef = OpDef::new(c"CONCAT", c"concat(x, y)").run(run_concat).supports(keeps_type).grad(concat_grad);

/// Rows that one task adds up. Longer sums go through partial sums, which keeps them parallel and accurate.
const ROWS_IN_GROUP: usize = 128;
/// The same for single numbers.
const NUMBERS_IN_GROUP: usize = 16 * 1024;
/// Sums that are built up together, few enough to stay in L1.
const COLUMNS: usize = 2048;

/// Tiles `shape` with copies of `a`.
pub fn repeat(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    ensure!(a.layout().repeats_to(shape), "{a} cannot be repeated to {shape:?}: each length must divide the new one");
    node(ctx, Op::Repeat, a.dtype(), shape, [a])
}

/// The sum of the tiles of `shape` that make up `a`.
pub fn repeat_back(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    let tile = Layout::contiguous(legal::float(a)?.dtype(), shape)?;
    ensure!(tile.repeats_to(a.shape()), "{a} cannot be summed to {shape:?}: each new length must divide its own");
    node(ctx, Op::RepeatBack, a.dtype(), shape, [a])
}

/// `a`, then `b`, along dimension `dim`, in the type of `a`.
pub fn concat(ctx: &Context, a: TensorRef, b: TensorRef, dim: i32) -> Result<TensorRef> {
    let shape = joined(a.shape(), b.shape(), dimension(dim)?)
        .ok_or_else(|| error!("{a} and {b} may differ only in the length of dimension {dim}"))?;
    ensure!(
        a.dtype() == b.dtype() || (a.dtype().is_float() && b.dtype().is_float()),
        "{a} and {b} must have the same type"
    );
    let b = legal::dtype(ctx, b, &[a.dtype()])?;
    Ok(node(ctx, Op::Concat, a.dtype(), shape, [a, b])?.with_params(dim))
}

fn dimension(dim: i32) -> Result<usize> {
    ensure!((0..4).contains(&dim), "the dimension must be 0 to 3, not {dim}");
    Ok(dim as usize)
}

fn joined(mut a: Shape, b: Shape, dim: usize) -> Option<Shape> {
    a[dim] += b[dim];
    (0..4).all(|other| other == dim || a[other] == b[other]).then_some(a)
}

fn keeps_type(node: TensorRef) -> bool {
    node.sources()
        .all(|source| source.dtype() == node.dtype() || (source.dtype().is_float() && node.dtype().is_float()))
}

fn run_repeat(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.repeat(node.src(0)?, dst)
}

fn run_concat(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (a, b, dim, target) = (node.src(0)?, node.src(1)?, dimension(node.params())?, dst);
    ensure!(
        joined(a.shape(), b.shape(), dim) == Some(target.shape()),
        "{} and {} do not make it",
        a.layout(),
        b.layout()
    );
    exec.join(a, b, dim, target)
}

fn run_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (source, target) = (node.src(0)?, dst);
    ensure!(target.layout().repeats_to(source.shape()), "{} is not made of such tiles", source.layout());
    // The source as alternating axes, kept and summed, without those of length 1 between two of a kind.
    let (mut axes, mut last) = ([1; 8], 0);
    for (&tile, &whole) in target.shape().iter().zip(&source.shape()) {
        for (kind, len) in [tile, whole / tile].into_iter().enumerate().filter(|&(_, len)| len != 1) {
            last += usize::from(last % 2 != kind);
            axes[last] *= len;
        }
    }
    let terms = exec.read::<f32>(source)?;
    exec.write(target, |sums| {
        if terms.is_empty() {
            sums.fill(0.0);
            return Ok(());
        }
        sum_odd_axes(exec, &terms, axes, sums)
    })
}

/// Shortens the longest of the axes 1, 3, 5 and 7 by one pass, until none is left.
fn sum_odd_axes(exec: &Exec, terms: &[f32], mut axes: [usize; 8], sums: &mut [f32]) -> Result<()> {
    let axis = [1, 3, 5, 7].into_iter().max_by_key(|&axis| axes[axis]).unwrap_or(1);
    let (width, count) = (axes[..axis].iter().product(), axes[axis]);
    let group = if width == 1 { NUMBERS_IN_GROUP } else { ROWS_IN_GROUP };
    axes[axis] = count.div_ceil(group);
    let left = axes.iter().product();
    if left == sums.len() {
        return sum_groups(exec, terms, width, count, group, sums);
    }
    let mut partial = Scratch::new(left)?;
    sum_groups(exec, terms, width, count, group, &mut partial)?;
    sum_odd_axes(exec, &partial, axes, sums)
}

/// Takes `terms` as matrices of `count` rows of `width`, and adds up each `group` rows of a matrix.
fn sum_groups(exec: &Exec, terms: &[f32], width: usize, count: usize, group: usize, sums: &mut [f32]) -> Result<()> {
    let (groups, item) = (count.div_ceil(group), width.min(COLUMNS / 8));
    exec.workers.for_chunks(sums, item, item * count.min(group), |first, sums| {
        let (line, mut column) = (first * item / width, first * item % width);
        let (mut matrix, mut row) = (line / groups, line % groups * group);
        vectorized! {
            let mut sums = sums;
            while !sums.is_empty() {
                let (part, rest) = sums.split_at_mut(sums.len().min(width - column).min(COLUMNS));
                let (rows, terms) = (group.min(count - row), &terms[(matrix * count + row) * width + column..]);
                match width {
                    1 => part[0] = reduce::sum(&terms[..rows], |x| x) as f32,
                    _ => add_rows(terms, width, rows, part),
                }
                (column, sums) = (column + part.len(), rest);
                if column == width {
                    (matrix, row, column) = if row + group < count { (matrix, row + group, 0) } else { (matrix + 1, 0, 0) };
                }
            }
        }
        Ok(())
    })
}

/// Eight rows at a time, so that memory serves several streams and the sums are seldom reloaded.
#[inline(always)]
fn add_rows(terms: &[f32], stride: usize, rows: usize, sums: &mut [f32]) {
    let len = sums.len();
    let row = |index: usize| &terms[index * stride..][..len];
    sums.fill(0.0);
    for at in (0..rows / 8).map(|eighth| 8 * eighth) {
        let (a, b, c, d) = (row(at), row(at + 1), row(at + 2), row(at + 3));
        let (e, f, g, h) = (row(at + 4), row(at + 5), row(at + 6), row(at + 7));
        for i in 0..len {
            sums[i] += ((a[i] + b[i]) + (c[i] + d[i])) + ((e[i] + f[i]) + (g[i] + h[i]));
        }
    }
    for at in rows / 8 * 8..rows {
        sums.iter_mut().zip(row(at)).for_each(|(sum, term)| *sum += term);
    }
}

fn repeat_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |a| repeat_back(ctx, grad, a.shape()))
}

fn back_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |a| repeat(ctx, grad, a.shape()))
}

fn concat_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let dim = dimension(node.params())?;
    let seam = node.operand(0)?.shape()[dim] * grad.strides()[dim];
    let part =
        |source: TensorRef, offset| strided(ctx, grad, Layout { shape: source.shape(), ..grad.layout() }, offset);
    step.source(0, |a| part(a, 0))?;
    step.source(1, |b| part(b, seam))
}
