//! Scores keys for sparse attention: `Σ weights[head] · relu(q[head] · key) + mask`.

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Part, Scratch, View, ViewMut, matmul};
use crate::ops::Placement::New;
use crate::ops::composed::plain;
use crate::ops::matmul::mul_mat;
use crate::ops::operands::{Inputs, each, expect, sources};
use crate::ops::view::reshape;
use crate::ops::{Backward, Node, OpDef, binary, legal, node, repeat, unary};
use crate::tensor::{Context, Op, Shape, TensorRef, UnaryOp};

pub const LIGHTNING_INDEXER: OpDef =
    OpDef::new(c"LIGHTNING_INDEXER", c"lightning_indexer(q, k, weights, mask)").run(run).grad(grad);

/// The keys, and about the query rows, of one matrix product.
const KEYS: usize = 128;
const QUERIES: usize = 256;

/// The operands are q, k, the weights and the mask.
pub fn lightning_indexer(ctx: &Context, operands: [TensorRef; 4]) -> Result<TensorRef> {
    let (shape, [q, k, weights, mask]) = (shape(operands)?, operands);
    let (q, weights) = (legal::dtype(ctx, q, &[Type::F32])?, legal::dtype(ctx, weights, &[Type::F32])?);
    node(ctx, Op::LightningIndexer, Type::F32, shape, [q, k, weights, legal::dtype(ctx, mask, &[Type::F16])?])
}

fn shape([q, k, weights, mask]: [TensorRef; 4]) -> Result<Shape> {
    let ([dim, heads, tokens, streams], keys, masks) = (legal::float(q)?.shape(), k.shape()[2], mask.shape()[3]);
    ensure!(k.shape() == [dim, 1, keys, streams], "k is {k}, but must have the shape {:?}", [dim, 1, keys, streams]);
    expect("the weight tensor", weights, [heads, tokens, 1, streams])?;
    expect("the mask", mask, [keys, tokens, 1, masks])?;
    ensure!(streams.is_multiple_of(masks), "the {streams} streams of {q} cannot share the {masks} masks of {mask}");
    Ok([keys, tokens, 1, streams])
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands = sources(node.tensor())?;
    let shape @ [_, tokens, ..] = shape(operands)?;
    expect("the result", node.tensor(), shape)?;
    let inputs = Inputs::new(node, exec, operands)?;
    let ([q, k, weights, mask], reference) = (inputs.views(), exec.is_reference());
    let [dim, heads, ..] = q.shape();
    let span = (QUERIES / heads.max(1)).clamp(1, tokens);

    exec.workers.for_parts([dst], [KEYS, span, 1, 1], KEYS * span * (heads * dim / 8 + 1), |parts| {
        let serial = Exec::serial(reference);
        let (mut dots, mut scores) = (Scratch::<f32>::new(KEYS * span * heads)?, Scratch::<f32>::new(KEYS * span)?);
        for Part { ranges: [keys, tokens, _, streams], views: [mut result] } in parts {
            let (key, token, stream) = (keys.start, tokens.start, streams.start);
            let (width, count) = (keys.len(), tokens.len());
            let [k, q, weights] = [k, q, weights].map(|view| view.narrowed(3, streams.clone()));
            let (dots, scores) = (&mut dots[..width * count * heads], &mut scores[..width * count]);
            for (row, scores) in (token..).zip(scores.chunks_exact_mut(width)) {
                mask.read(mask.repeated_row([row, 0, stream]), key, scores)?;
            }
            if heads * dim > 0 && scores.iter().any(|&mask| mask != f32::NEG_INFINITY) {
                // Decoded keys keep the queries from being quantized.
                let (k, q) =
                    (serial.read::<f32>(k.narrowed(2, keys))?, serial.read::<f32>(q.narrowed(2, tokens.clone()))?);
                let (k, q) = (View::over(&k, [dim, width, 1, 1]), View::over(&q, [dim, heads * count, 1, 1]));
                matmul::multiply(&serial, k, q, ViewMut::over(dots, [width, heads * count, 1, 1]))?;
                let weights = serial.read::<f32>(weights.narrowed(1, tokens))?;
                vectorized!(add_heads(dots, &weights, heads, width, scores));
            }
            for (row, scores) in scores.chunks_exact(width).enumerate() {
                result.write([row, 0, 0], 0, scores)?;
            }
        }
        Ok(())
    })
}

#[inline(always)]
fn add_heads(dots: &[f32], weights: &[f32], heads: usize, width: usize, scores: &mut [f32]) {
    let mut rows = dots.chunks_exact(width).zip(weights);
    for scores in scores.chunks_exact_mut(width) {
        let mut sums = [0.0; KEYS];
        for (dots, weight) in rows.by_ref().take(heads) {
            sums.iter_mut().zip(dots).for_each(|(sum, &dot)| *sum += if dot < 0.0 { 0.0 } else { dot } * weight);
        }
        // A hidden key may hold NaN.
        let masked = |mask: f32, sum: f32| if mask == f32::NEG_INFINITY { mask } else { mask + sum };
        scores.iter_mut().zip(sums).for_each(|(score, sum)| *score = masked(*score, sum));
    }
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let [q, k, weights, mask] = each(ctx, sources(node)?, plain)?;
    let ([dim, heads, tokens, streams], keys) = (q.shape(), k.shape()[2]);
    let dots = mul_mat(ctx, reshape(ctx, k, [dim, keys, 1, streams])?, q)?;
    let weights = reshape(ctx, weights, [1, heads, tokens, streams])?;
    let terms = binary::mul(ctx, unary::unary(ctx, dots, UnaryOp::Relu, New)?, weights, New)?;
    let scores = reshape(ctx, repeat::repeat_back(ctx, terms, [keys, 1, tokens, streams])?, node.shape())?;
    step.through(binary::add(ctx, scores, mask, New)?)
}
