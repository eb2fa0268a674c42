//! Scores keys for sparse attention: `Σ weights[head] · relu(q[head] · key) + mask`.

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Scratch, View, matmul};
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

fn run(node: &Node, exec: &Exec) -> Result<()> {
    let operands = sources(node.tensor())?;
    let shape @ [keys, tokens, _, streams] = shape(operands)?;
    expect("the result", node.tensor(), shape)?;
    let inputs = Inputs::new(node, exec, operands)?;
    let ([q, k, weights, mask], result, reference) = (inputs.views, node.dst(), exec.is_reference());
    let [dim, heads, ..] = q.shape();
    let span = (QUERIES / heads.max(1)).clamp(1, tokens);
    let (strips, spans) = (keys.div_ceil(KEYS), tokens.div_ceil(span));

    exec.for_ranges(streams * spans * strips, KEYS * span * (heads * dim / 8 + 1), |blocks| {
        let serial = Exec::serial(reference);
        let (mut dots, mut scores) = (Scratch::<f32>::new(KEYS * span * heads)?, Scratch::<f32>::new(KEYS * span)?);
        for block in blocks {
            let (key, token, stream) = (block % strips * KEYS, block / strips % spans * span, block / strips / spans);
            let (width, count) = (KEYS.min(keys - key), span.min(tokens - token));
            let part =
                |view: View, dim, start, len| view.narrowed(dim, start..start + len).narrowed(3, stream..stream + 1);
            let (dots, scores) = (&mut dots[..width * count * heads], &mut scores[..width * count]);
            for (row, scores) in (token..).zip(scores.chunks_exact_mut(width)) {
                mask.read(mask.repeated_row([row, 0, stream]), key, scores)?;
            }
            if heads * dim > 0 && scores.iter().any(|&mask| mask != f32::NEG_INFINITY) {
                // Decoded keys keep the queries from being quantized.
                let (k, q) =
                    (serial.read::<f32>(part(k, 2, key, width))?, serial.read::<f32>(part(q, 2, token, count))?);
                View::over(&k, [dim, width, 1, 1], |k| {
                    View::over(&q, [dim, heads * count, 1, 1], |q| {
                        View::over_mut(dots, [width, heads * count, 1, 1], |dots| matmul::multiply(&serial, k, q, dots))
                    })
                })?;
                let weights = serial.read::<f32>(part(weights, 1, token, count))?;
                vectorized!(add_heads(dots, &weights, heads, width, scores));
            }
            for (row, scores) in (token..).zip(scores.chunks_exact(width)) {
                result.write([row, 0, stream], key, scores)?;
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
        scores.iter_mut().zip(sums).for_each(|(score, sum)| *score += sum);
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
