//! Hyper-connections keep several residual streams: they are merged before a layer, and mixed with its output after it.

use bytemuck::{Pod, Zeroable};

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, ViewMut};
use crate::ops::Placement::New;
use crate::ops::composed::plain;
use crate::ops::operands::{Inputs, each, expect, sources};
use crate::ops::view::reshape;
use crate::ops::{Backward, Node, OpDef, binary, legal, matmul, node, repeat, unary};
use crate::simd::math;
use crate::tensor::{Context, Op, Shape, TensorRef, UnaryOp};

pub const DSV4_HC_PRE: OpDef = OpDef::new(c"DSV4_HC_PRE", c"dsv4_hc_pre(x, weights)").run(run_pre).grad(pre_grad);
pub const DSV4_HC_POST: OpDef =
    OpDef::new(c"DSV4_HC_POST", c"dsv4_hc_post(x, residual, post, comb)").run(run_post).grad(post_grad);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PreParams {
    scale: f32,
    /// Whether the weights are one logit for each element, rather than one factor for each stream.
    gated: i32,
}

fn to_f32(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    legal::dtype(ctx, a, &[Type::F32])
}

pub fn dsv4_hc_pre(ctx: &Context, x: TensorRef, weights: TensorRef) -> Result<TensorRef> {
    pre(ctx, [x, weights], PreParams { scale: 1.0, gated: 0 })
}

pub fn dsv4_hc_pre_gated(ctx: &Context, x: TensorRef, gate: TensorRef, scale: f32) -> Result<TensorRef> {
    pre(ctx, [x, gate], PreParams { scale, gated: 1 })
}

fn pre(ctx: &Context, operands: [TensorRef; 2], params: PreParams) -> Result<TensorRef> {
    let shape = pre_shape(operands, params)?;
    Ok(node(ctx, Op::Dsv4HcPre, Type::F32, shape, each(ctx, operands, to_f32)?)?.with_params(params))
}

fn pre_shape([x, weights]: [TensorRef; 2], params: PreParams) -> Result<Shape> {
    let [len, streams, tokens, _] = x.shape();
    expect("x", x, [len, streams.max(1), tokens, 1])?;
    match params.gated {
        0 => expect("the weight tensor", weights, [streams, tokens, 1, 1])?,
        _ => expect("the gate", weights, x.shape())?,
    }
    Ok([len, tokens, 1, 1])
}

fn run_pre(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (operands, params @ PreParams { scale, gated }) = (sources(node.tensor())?, node.params());
    expect("the result", node.tensor(), pre_shape(operands, params)?)?;
    let inputs = Inputs::new(node, exec, operands)?;
    let [x, weights] = inputs.views();
    let streams = x.shape()[1];
    exec.map_rows(dst, [], streams * if gated == 0 { 1 } else { 8 }, |[token, ..], [], sums| {
        let (mut x, mut weights) = (RowReader::new(x), RowReader::new(weights));
        sums.fill(0.0);
        for stream in 0..streams {
            let x = x.row([stream, token, 0])?;
            if gated == 0 {
                add_scaled(x, scale * weights.row([token, 0, 0])?[stream], sums);
            } else {
                let terms = sums.iter_mut().zip(x).zip(weights.row([stream, token, 0])?);
                vectorized!(for ((sum, x), &gate) in terms {
                    *sum += scale * x * math::sigmoid(gate);
                });
            }
        }
        Ok(())
    })
}

fn pre_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let ([x, weights], PreParams { scale, gated }) = (each(ctx, sources(node)?, plain)?, node.params());
    let [len, streams, tokens, _] = x.shape();
    let weights = match gated {
        0 => reshape(ctx, weights, [1, streams, tokens, 1])?,
        _ => unary::unary(ctx, weights, UnaryOp::Sigmoid, New)?,
    };
    let sums = repeat::repeat_back(ctx, binary::mul(ctx, x, weights, New)?, [len, 1, tokens, 1])?;
    step.through(unary::scale(ctx, reshape(ctx, sums, node.shape())?, scale, New)?)
}

fn add_scaled(values: &[f32], factor: f32, sums: &mut [f32]) {
    vectorized!(sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * factor))
}

/// The operands are x, the residual and the weights of x. Without `mix`, each stream keeps its own residual.
pub fn dsv4_hc_post(ctx: &Context, operands: [TensorRef; 3], mix: Option<TensorRef>) -> Result<TensorRef> {
    let shape = post_shape(operands, mix)?;
    let ([x, residual, post], mix) = (each(ctx, operands, to_f32)?.map(Some), mix.map(|mix| to_f32(ctx, mix)));
    node(ctx, Op::Dsv4HcPost, Type::F32, shape, [x, residual, post, mix.transpose()?])
}

fn post_shape([x, residual, post]: [TensorRef; 3], mix: Option<TensorRef>) -> Result<Shape> {
    let ([len, tokens, ..], streams) = (x.shape(), residual.shape()[1].max(1));
    expect("x", x, [len, tokens, 1, 1])?;
    expect("the residual", residual, [len, streams, tokens, 1])?;
    expect("post", post, [streams, tokens, 1, 1])?;
    mix.map_or(Ok(()), |mix| expect("comb", mix, [streams, streams, tokens, 1]))?;
    Ok(residual.shape())
}

fn run_post(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (operands @ [x, residual, post], mix) = (sources(node.tensor())?, node.tensor().src(3));
    expect("the result", node.tensor(), post_shape(operands, mix)?)?;
    let read = |tensor| exec.read::<f32>(node.source(tensor)?);
    let (inputs, post, mix) = (Inputs::new(node, exec, [x, residual])?, read(post)?, mix.map(read).transpose()?);
    let ([x, residual], post, mix) = (inputs.views(), &post[..], mix.as_deref());
    let streams = residual.shape()[1];
    exec.map_rows(dst, [], 1 + streams, |[stream, token, _], [], sums| {
        let (mut x, mut residual) = (RowReader::new(x), RowReader::new(residual));
        let (x, weight) = (x.row([token, 0, 0])?, post[token * streams + stream]);
        vectorized!(sums.iter_mut().zip(x).for_each(|(sum, x)| *sum = x * weight));
        for source in if mix.is_some() { 0..streams } else { stream..stream + 1 } {
            let weight = mix.map_or(1.0, |mix| mix[(token * streams + source) * streams + stream]);
            add_scaled(residual.row([source, token, 0])?, weight, sums);
        }
        Ok(())
    })
}

fn post_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let ([x, residual, post], [len, streams, tokens, _]) = (each(ctx, sources(node)?, plain)?, node.shape());
    let mixed = match node.src(3) {
        Some(mix) => matmul::out_prod(ctx, residual, plain(ctx, mix)?)?,
        None => residual,
    };
    let (x, post) = (reshape(ctx, x, [len, 1, tokens, 1])?, reshape(ctx, post, [streams, 1, tokens, 1])?);
    step.through(binary::add(ctx, matmul::out_prod(ctx, x, post)?, mixed, New)?)
}
