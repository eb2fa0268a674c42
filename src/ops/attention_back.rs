//! The gradient of fused attention. It computes the whole matrix of scores again, as unfused attention does.

use super::Placement::New;
use super::attention::{KV_ROWS, MASK, Params, SINKS};
use super::composed::{narrowed, plain};
use super::copy::{cast, cont};
use super::matmul::mul_mat;
use super::operands::sources;
use super::view::{permute, reshape, transpose};
use super::{Backward, OpDef, generate, index, softmax, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, TensorRef, UnaryOp};

/// Keeps its number, but no constructor builds it.
pub const FLASH_ATTN_BACK: OpDef = OpDef::new(c"FLASH_ATTN_BACK", c"flash_attn_back(x)");

const SWAP_1_AND_2: [i32; 4] = [0, 2, 1, 3];

/// ggml 1.0 aborts here whatever the arguments are, so the result has no meaning that a client could rely on.
pub fn flash_attn_back() -> Result<TensorRef> {
    bail!(Unsupported: "ggml 1.0 does not define this op; use ggml_flash_attn_ext with ggml_build_backward_expand")
}

pub(super) fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let ([q, k, v], Params { scale, max_bias, softcap }) = (sources(node)?, node.params());
    let per_batch = |table| node.src(KV_ROWS).map_or_else(|| plain(ctx, table), |rows| listed_rows(ctx, table, rows));
    let (k, v) = (per_batch(k)?, per_batch(narrowed(ctx, v, 1, 0..k.shape()[1])?)?);
    let scores = mul_mat(ctx, k, plain(ctx, q)?)?;
    let (logits, scale) = match softcap {
        0.0 => (scores, scale),
        _ => (unary::unary(ctx, unary::scale(ctx, scores, scale / softcap, New)?, UnaryOp::Tanh, New)?, softcap),
    };

    let [keys, _, heads, _] = scores.shape();
    let mask = node.src(MASK).map(|mask| narrowed(ctx, mask, 0, 0..keys)).transpose()?;
    let weights = softmax::soft_max_ext(ctx, logits, mask, scale, max_bias, New)?;
    let sinks = match node.src(SINKS) {
        Some(sinks) => {
            Some(narrowed(ctx, reshape(ctx, plain(ctx, sinks)?, [sinks.elements(), 1, 1, 1])?, 0, 0..heads)?)
        }
        // The lowest sink changes only a row that is masked out whole, where a plugin would give NaN for 0.
        None if mask.is_some() => Some(generate::fill(ctx, generate::numbers(ctx, heads)?, f32::MIN, New)?),
        None => None,
    };
    softmax::soft_max_add_sinks(weights, sinks)?;
    step.through(permute(ctx, mul_mat(ctx, transpose(ctx, v)?, weights)?, SWAP_1_AND_2)?)
}

/// For each batch, the rows of `table` that `rows` lists. Padding takes row 0, which the mask hides.
fn listed_rows(ctx: &Context, table: TensorRef, rows: TensorRef) -> Result<TensorRef> {
    let ([width, stored, heads, _], [count, batches, ..]) = (table.shape(), rows.shape());
    ensure!(stored <= 1 << f32::MANTISSA_DIGITS, Unsupported: "{table} has more than 2^24 rows");
    let rows = cast(ctx, reshape(ctx, rows, [count * batches, 1, 1, 1])?, Type::F32)?;
    let rows = cast(ctx, unary::unary(ctx, rows, UnaryOp::Relu, New)?, Type::I32)?;
    let table = reshape(ctx, plain(ctx, permute(ctx, table, SWAP_1_AND_2)?)?, [width * heads, stored, 1, 1])?;
    let listed = reshape(ctx, index::get_rows(ctx, table, rows)?, [width, heads, count, batches])?;
    cont(ctx, permute(ctx, listed, SWAP_1_AND_2)?)
}
