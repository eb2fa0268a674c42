//! The matrix that mixes the streams of a hyper-connection, made nearly doubly stochastic by Sinkhorn's iteration.

use bytemuck::{Pod, Zeroable};

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, ViewMut};
use crate::ops::Placement::New;
use crate::ops::composed::{narrowed, plain};
use crate::ops::operands::{each, expect, sources};
use crate::ops::view::{reshape, transpose};
use crate::ops::{Backward, Node, OpDef, binary, legal, node, reduce, softmax, unary};
use crate::simd::math;
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const DSV4_HC_COMB: OpDef = OpDef::new(c"DSV4_HC_COMB", c"dsv4_hc_comb(mixes, scale, base)").run(run).grad(grad);

/// Plugins are compiled for this number of streams alone.
const STREAMS: usize = 4;
const CELLS: usize = STREAMS * STREAMS;
/// A row of mixes holds two weights for each stream, and then the logits of the matrix.
const FIRST_LOGIT: usize = 2 * STREAMS;
/// Tokens that are normalized together, one in each lane.
const LANES: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    eps: f32,
    iterations: i32,
}

/// The operands are the mixes, the scales and the base.
pub fn dsv4_hc_comb(ctx: &Context, operands: [TensorRef; 3], eps: f32, iterations: i32) -> Result<TensorRef> {
    let (params, to_f32) = (Params { eps, iterations }, |ctx: &_, operand| legal::dtype(ctx, operand, &[Type::F32]));
    let shape = shape(operands, params)?;
    Ok(node(ctx, Op::Dsv4HcComb, Type::F32, shape, each(ctx, operands, to_f32)?)?.with_params(params))
}

fn shape([mixes, scale, base]: [TensorRef; 3], params: Params) -> Result<Shape> {
    let tokens = mixes.shape()[1];
    expect("the mix tensor", mixes, [FIRST_LOGIT + CELLS, tokens, 1, 1])?;
    expect("the scale", scale, [scale.shape()[0].max(3), 1, 1, 1])?;
    expect("the base", base, [FIRST_LOGIT + CELLS, 1, 1, 1])?;
    ensure!(params.iterations > 0, "n_iter must be positive, not {}", params.iterations);
    Ok([STREAMS, STREAMS, tokens, 1])
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (operands @ [mixes, scale, base], params) = (sources(node.tensor())?, node.params::<Params>());
    expect("the result", node.tensor(), shape(operands, params)?)?;
    let read = |tensor| exec.read::<f32>(node.source(tensor)?);
    let (mixes, scale, base) = (read(mixes)?, read(scale)?[2], read(base)?);
    let (mixes, base) = (mixes.as_chunks::<{ FIRST_LOGIT + CELLS }>().0, &base[FIRST_LOGIT..]);
    exec.write(dst, |result: &mut [f32]| {
        exec.workers.for_chunks(
            result,
            LANES * CELLS,
            LANES * CELLS * (8 + 4 * params.iterations as usize),
            |first, result| {
                for (mixes, result) in mixes[first * LANES..].chunks(LANES).zip(result.chunks_mut(LANES * CELLS)) {
                    let mut cells = [[0.0; LANES]; CELLS];
                    for (lane, mixes) in mixes.iter().enumerate() {
                        (0..CELLS).for_each(|cell| cells[cell][lane] = mixes[FIRST_LOGIT + cell] * scale + base[cell]);
                    }
                    vectorized!(balance(&mut cells, params));
                    result
                        .iter_mut()
                        .enumerate()
                        .for_each(|(index, value)| *value = cells[index % CELLS][index / CELLS]);
                }
                Ok(())
            },
        )
    })
}

#[inline(always)]
fn balance(cells: &mut [[f32; LANES]; CELLS], Params { eps, iterations }: Params) {
    for row in cells.as_chunks_mut::<STREAMS>().0 {
        for lane in 0..LANES {
            let max = row.iter().fold(f32::NEG_INFINITY, |max, cell| max.max(cell[lane]));
            row.iter_mut().for_each(|cell| cell[lane] -= max);
        }
    }
    cells.as_flattened_mut().iter_mut().for_each(|cell| *cell = math::exp(*cell));
    normalize::<STREAMS, 1>(cells, 0.0);
    cells.as_flattened_mut().iter_mut().for_each(|cell| *cell += eps);
    normalize::<1, STREAMS>(cells, eps);
    for _ in 1..iterations {
        normalize::<STREAMS, 1>(cells, eps);
        normalize::<1, STREAMS>(cells, eps);
    }
}

/// Divides each line by `eps` plus its sum. Lines start `APART` cells apart, and go on in steps of `STEP`.
#[inline(always)]
fn normalize<const APART: usize, const STEP: usize>(cells: &mut [[f32; LANES]; CELLS], eps: f32) {
    for line in 0..STREAMS {
        let mut sums = [eps; LANES];
        for place in 0..STREAMS {
            (0..LANES).for_each(|lane| sums[lane] += cells[line * APART + place * STEP][lane]);
        }
        for place in 0..STREAMS {
            (0..LANES).for_each(|lane| cells[line * APART + place * STEP][lane] *= sums[lane].recip());
        }
    }
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let ([mixes, scale, base], Params { eps, iterations }) = (each(ctx, sources(node)?, plain)?, node.params());
    let logits = binary::add(ctx, binary::mul(ctx, mixes, narrowed(ctx, scale, 0, 2..3)?, New)?, base, New)?;
    let logits = reshape(ctx, narrowed(ctx, logits, 0, FIRST_LOGIT..FIRST_LOGIT + CELLS)?, node.shape())?;
    let plus_eps = |a| unary::scale_bias(ctx, a, 1.0, eps, New);
    let mut cells = plus_eps(softmax::soft_max(ctx, logits, New)?)?;
    for _ in 1..2 * i64::from(iterations) {
        let lines = plain(ctx, transpose(ctx, cells)?)?;
        cells = binary::div(ctx, lines, plus_eps(reduce::sum_rows(ctx, lines)?)?, New)?;
    }
    step.through(transpose(ctx, cells)?)
}
