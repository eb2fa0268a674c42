//! Triangular systems of equations.

use super::Placement::New;
use super::composed::plain;
use super::generate::{self, TriType};
use super::operands::{Inputs, each, expect, sources};
use super::slice::flip;
use super::view::transpose;
use super::{Backward, Node, OpDef, binary, legal, matmul, node, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Part, RowReader, Scratch, ViewMut};
use crate::simd::matrix::add_rows;
use crate::tensor::{Context, Op, TensorRef};

pub const SOLVE_TRI: OpDef = OpDef::new(c"SOLVE_TRI", c"A X = B, A triangular, solve X").run(run).grad(grad);

/// Columns that are solved together.
const STRIP: usize = 64;

/// Which system to solve.
#[derive(Clone, Copy, Debug)]
pub struct System {
    /// `A X = B`, rather than `X A = B`.
    pub left: bool,
    /// Which triangle of `A` is read.
    pub lower: bool,
    /// Take the diagonal as ones.
    pub unit: bool,
}

/// Plugins solve only the left, lower system with a stored diagonal, so the others are brought to that form.
pub fn solve_tri(ctx: &Context, a: TensorRef, b: TensorRef, system: System) -> Result<TensorRef> {
    let [columns, rows, n2, n3] = legal::float(b)?.shape();
    let size = if system.left { rows } else { columns };
    expect("A", a, [size, size, n2, n3])?;
    let [a, b] = each(ctx, [a, b], plain)?;
    let turned = |matrix| plain(ctx, transpose(ctx, matrix)?);
    match system {
        System { left: false, lower, unit } => {
            turned(solve_tri(ctx, turned(a)?, turned(b)?, System { left: true, lower: !lower, unit })?)
        }
        System { lower: false, .. } => {
            let (a, b) = (flip(ctx, flip(ctx, a, 0)?, 1)?, flip(ctx, b, 1)?);
            plain(ctx, flip(ctx, solve_tri(ctx, a, b, System { lower: true, ..system })?, 1)?)
        }
        System { unit: true, .. } => {
            let identity = generate::diag(ctx, generate::fill(ctx, generate::numbers(ctx, size)?, 1.0, New)?)?;
            let a = binary::add(ctx, generate::tri(ctx, a, TriType::Lower)?, identity, New)?;
            node(ctx, Op::SolveTri, Type::F32, b.shape(), [a, b])
        }
        _ => node(ctx, Op::SolveTri, Type::F32, b.shape(), [a, b]),
    }
}

/// `dB = A⁻ᵀ dX`, and `dA` is the lower triangle of `−dB Xᵀ`.
fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let upper = System { left: true, lower: false, unit: false };
    let of_b = solve_tri(ctx, transpose(ctx, node.operand(0)?)?, grad, upper)?;
    let negated = || unary::scale(ctx, matmul::mul_mat(ctx, node, of_b)?, -1.0, New);
    step.source(0, |_| generate::tri(ctx, negated()?, TriType::LowerDiag))?;
    step.source(1, |_| Ok(of_b))
}

/// Forward substitution, with vectors along the columns of `B`.
fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands = sources(node.tensor())?;
    let shape @ [columns, size, n2, n3] = operands[1].shape();
    expect("A", operands[0], [size, size, n2, n3])?;
    expect("the result", node.tensor(), shape)?;
    let inputs = Inputs::new(node, exec, operands)?;
    let [a, b] = inputs.views();
    exec.workers.for_parts([dst], [STRIP, size, 1, 1], size * size * columns.min(STRIP) / 4 + 64, |parts| {
        let (mut a, mut b) = (RowReader::new(a), RowReader::new(b));
        let mut solved = Scratch::<f32>::new(size * STRIP)?;
        for Part { ranges: [strip, _, i2, i3], views: [mut result] } in parts {
            let (count, i2, i3) = (strip.len(), i2.start, i3.start);
            // Padding keeps a few columns on whole vectors.
            let width = count.next_multiple_of(8);
            for row in 0..size {
                let (a, b) = (a.part([row, i2, i3], 0..row + 1)?, b.part([row, i2, i3], strip.clone())?);
                let (known, x) = solved[..(row + 1) * width].split_at_mut(row * width);
                vectorized! {
                    x.fill(0.0);
                    add_rows(known, &a[..row], x);
                    let diagonal = a[row];
                    x.iter_mut().zip(b).for_each(|(x, b)| *x = (b - *x) / diagonal);
                };
                result.write([row, 0, 0], 0, &x[..count])?;
            }
        }
        Ok(())
    })
}
