//! Fused attention.

use bytemuck::{Pod, Zeroable};

use super::{Node, OpDef, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::attention::{self, Attention};
use crate::kernel::{Exec, ViewMut};
use crate::tensor::{Context, Op, Shape, TensorRef};

pub const FLASH_ATTN_EXT: OpDef =
    OpDef::new(c"FLASH_ATTN_EXT", c"flash_attn_ext(x)").run(run).grad(super::attention_back::grad).constant_in(KV_ROWS);

pub const MASK: usize = 3;
pub const SINKS: usize = 4;
pub const KV_ROWS: usize = 5;
const MOST_KEYS_WORD: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Params {
    pub scale: f32,
    /// Above zero, each head scales the mask by its ALiBi slope.
    pub max_bias: f32,
    /// Unless zero, scores are squashed to within this bound.
    pub softcap: f32,
}

fn result_shape([q, k, v]: [TensorRef; 3], mask: Option<TensorRef>, kv_rows: Option<TensorRef>) -> Result<Shape> {
    let ([width, queries, heads, batches], [k0, k1, k2, k3], [v0, v1, v2, v3]) = (q.shape(), k.shape(), v.shape());
    ensure!(k0 == width, "the rows of the queries {q} and the keys {k} must have the same length");
    ensure!(k1 <= v1, "the values {v} must have a row for each row of the keys {k}");
    ensure!(
        heads.is_multiple_of(k2) && heads.is_multiple_of(v2),
        "the heads (dimension 2) of the keys {k} and the values {v} must divide those of the queries {q}"
    );
    let kv_batches = if kv_rows.is_some() { 1 } else { batches };
    ensure!([k3, v3] == [kv_batches; 2], "dimension 3 of the keys {k} and the values {v} must be {kv_batches}");
    let keys = kv_rows.map_or(k1, |rows| rows.shape()[0]);
    if let Some(rows) = kv_rows {
        ensure!(legal::indices(rows)?.shape() == [keys, batches, 1, 1], "{rows} must have a row for each batch of {q}");
        ensure!(mask.is_some(), "attention over listed rows needs a mask");
    }
    if let Some(mask) = mask {
        let [m0, m1, m2, m3] = mask.shape();
        ensure!(
            m0 >= keys && m1 >= queries && heads.is_multiple_of(m2) && batches.is_multiple_of(m3),
            "the mask {mask} must cover {keys} keys by {queries} queries, and divide dimensions 2 and 3 of {q}"
        );
    }
    Ok([v0, heads, queries, batches])
}

pub fn flash_attn_ext(
    ctx: &Context,
    [q, k, v]: [TensorRef; 3],
    mask: Option<TensorRef>,
    kv_rows: Option<TensorRef>,
    params: Params,
) -> Result<TensorRef> {
    let shape = result_shape([q, k, v], mask, kv_rows)?;
    ensure!(mask.is_some() || params.max_bias <= 0.0, "a max_bias of {} needs a mask", params.max_bias);
    let mask = mask.map(|mask| legal::contiguous(ctx, legal::dtype(ctx, mask, &[Type::F16])?)).transpose()?;
    let kv_rows = kv_rows.map(|rows| legal::contiguous(ctx, rows)).transpose()?;
    let sources = [Some(q), Some(k), Some(v), mask, None, kv_rows];
    Ok(node(ctx, Op::FlashAttnExt, Type::F32, shape, sources)?.with_params(params))
}

pub fn checked(node: TensorRef) -> Result<TensorRef> {
    ensure!(node.op() == Op::FlashAttnExt, "{node} is not the result of ggml_flash_attn_ext");
    Ok(node)
}

pub fn set_most_keys(node: TensorRef, most: i32) -> Result<()> {
    ensure!(most >= 0, "n_kv_max is {most}, but must not be negative");
    checked(node).map(|node| node.set_param(MOST_KEYS_WORD, most))
}

fn check_sinks(node: TensorRef, sinks: TensorRef) -> Result<()> {
    let heads = node.shape()[1];
    ensure!(
        legal::float(sinks)?.shape()[0] == heads && !sinks.is_empty(),
        "{sinks} must have one sink for each of {heads} heads"
    );
    Ok(())
}

pub fn add_sinks(node: TensorRef, sinks: Option<TensorRef>) -> Result<()> {
    if let Some(sinks) = sinks {
        ensure!(checked(node)?.src(SINKS).is_none(), "{node} has sinks already");
        check_sinks(node, sinks)?;
    }
    node.set_src(SINKS, sinks);
    Ok(())
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let tensor = node.tensor();
    let (q, k, v) = (exec.input(node.src(0)?)?, exec.input(node.src(1)?)?, exec.input(node.src(2)?)?);
    let mask = node.optional_src(MASK)?.map(|mask| exec.input(mask)).transpose()?;
    let sinks = node.optional_src(SINKS)?.map(|sinks| exec.read::<f32>(sinks)).transpose()?;
    let kv_rows = node.optional_src(KV_ROWS)?.map(|rows| exec.read::<i32>(rows)).transpose()?;

    let operands = [tensor.operand(0)?, tensor.operand(1)?, tensor.operand(2)?];
    let shape = result_shape(operands, tensor.src(MASK), tensor.src(KV_ROWS))?;
    ensure!(dst.shape() == shape, "the result must have the shape {shape:?}");
    tensor.src(SINKS).map_or(Ok(()), |sinks| check_sinks(tensor, sinks))?;
    let stored = k.view().shape()[1];
    if let Some(row) = kv_rows.iter().flat_map(|rows| rows.iter()).find(|&&row| row >= 0 && row as usize >= stored) {
        bail!(OutOfRange: "row {row} is outside the {stored} rows of the keys");
    }

    let Params { scale, max_bias, softcap } = node.params();
    let problem = Attention {
        queries: q.view(),
        keys: k.view(),
        values: v.view(),
        mask: mask.as_ref().map(|mask| mask.view()),
        sinks: sinks.as_deref(),
        kv_rows: kv_rows.as_deref(),
        scale,
        max_bias,
        softcap,
    };
    attention::attend(exec, &problem, dst)
}
