//! Linear attention with a recurrent state.
//!
//! The per-token operands are `[size, heads, tokens]`, where the tokens of the sequences follow each other.

use super::operands::{Inputs, each, expect, sources};
use super::{Node, OpDef, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::recurrence::{Recurrence, StateRows};
use crate::kernel::{Exec, RowReader, Scratch, ViewMut};
use crate::simd::matrix::{Outer, State, add_rows_and_update, project, update_and_project};
use crate::simd::reduce;
use crate::tensor::{Context, Op, TensorRef};

pub const RWKV_WKV6: OpDef = OpDef::new(c"RWKV_WKV6", c"rwkv_wkv6(k, v, r, tf, td, s)").run(run_wkv6);
pub const GATED_LINEAR_ATTN: OpDef =
    OpDef::new(c"GATED_LINEAR_ATTN", c"gated_linear_attn(k, v, q, gate, s)").run(run_gated);
pub const RWKV_WKV7: OpDef = OpDef::new(c"RWKV_WKV7", c"rwkv_wkv7(r, w, k, v, a, b, s)").run(run_wkv7);

/// The operands are k, v, r, tf, td and the state.
pub fn rwkv_wkv6(ctx: &Context, operands: [TensorRef; 6]) -> Result<TensorRef> {
    build(ctx, Op::RwkvWkv6, wkv6_sizes(operands)?, operands)
}

/// The operands are k, v, q, the gate and the state.
pub fn gated_linear_attn(ctx: &Context, operands: [TensorRef; 5], scale: f32) -> Result<TensorRef> {
    Ok(build(ctx, Op::GatedLinearAttn, gated_sizes(operands)?, operands)?.with_params(scale))
}

/// The operands are r, w, k, v, a, b and the state.
pub fn rwkv_wkv7(ctx: &Context, operands: [TensorRef; 7]) -> Result<TensorRef> {
    build(ctx, Op::RwkvWkv7, wkv7_sizes(operands)?, operands)
}

fn build<const N: usize>(ctx: &Context, op: Op, sizes: Recurrence, operands: [TensorRef; N]) -> Result<TensorRef> {
    let shape = [sizes.rows * sizes.heads, (sizes.tokens + sizes.row_len) * sizes.sequences, 1, 1];
    node(ctx, op, Type::F32, shape, each(ctx, operands, legal::contiguous)?)
}

fn wkv6_sizes([k, v, r, bonus, decay, state]: [TensorRef; 6]) -> Result<Recurrence> {
    let sizes = sizes(k, &[("v", v), ("r", r), ("td", decay)], state)?;
    let needed = sizes.rows * sizes.heads;
    ensure!(legal::float(bonus)?.elements() == needed, "tf is {bonus}, but must have {needed} elements to suit k, {k}");
    Ok(sizes)
}

fn gated_sizes([k, v, q, gate, state]: [TensorRef; 5]) -> Result<Recurrence> {
    sizes(k, &[("v", v), ("q", q), ("the gate", gate)], state)
}

fn wkv7_sizes([r, w, k, v, a, b, state]: [TensorRef; 7]) -> Result<Recurrence> {
    Ok(Recurrence { independent_rows: true, ..sizes(k, &[("r", r), ("w", w), ("v", v), ("a", a), ("b", b)], state)? })
}

fn sizes(k: TensorRef, others: &[(&str, TensorRef)], state: TensorRef) -> Result<Recurrence> {
    let ([size, heads, total, _], sequences) = (k.shape(), legal::float(state)?.shape()[1]);
    [("k", k)].iter().chain(others).try_for_each(|&(role, operand)| expect(role, operand, [size, heads, total, 1]))?;
    ensure!(
        [size, heads, sequences].into_iter().try_fold(size, usize::checked_mul) == Some(state.elements()),
        "the state is {state}, but must hold {heads} matrices of {size} x {size} for each sequence along dimension 1"
    );
    ensure!(total.is_multiple_of(sequences), "the {total} tokens of {k} are not {sequences} sequences of one length");
    let tokens = total / sequences.max(1);
    Ok(Recurrence { row_len: size, rows: size, heads, tokens, sequences, snapshots: 1, independent_rows: false })
}

/// A row of the state belongs to a key. The output reads the old state, and the current token with a bonus.
fn run_wkv6(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands @ [k, v, r, bonus, decay, state] = sources(node.tensor())?;
    let sizes = wkv6_sizes(operands)?;
    let (inputs, bonus) = (Inputs::new(node, exec, [k, v, r, decay])?, exec.read::<f32>(node.source(bonus)?)?);
    let (views, bonus) = (inputs.views(), &bonus[..]);
    let stepper = |StateRows { sequence, head, .. }| {
        let ([mut k, mut v, mut r, mut decay], bonus) = (views.map(RowReader::new), &bonus[head * sizes.rows..]);
        let mut boosted = Scratch::<f32>::new(sizes.rows)?;
        Ok(move |token, state: State, out: &mut [f32]| {
            let at = [head, sequence * sizes.tokens + token, 0];
            let (k, v, r, decay) = (k.row(at)?, v.row(at)?, r.row(at)?, decay.row(at)?);
            vectorized! {
                boosted.iter_mut().zip(k).zip(bonus).for_each(|((boosted, k), bonus)| *boosted = k * bonus);
                scale_into(v, reduce::dot(r, &boosted) as f32, out);
                add_rows_and_update(state.settled(), r, out, decay, Outer { down: k, across: v });
            };
            Ok(())
        })
    };
    sizes.run(exec, node.source(state)?, |sequence| sequence, dst, stepper)
}

/// The output reads the new state, which is the old one through the gate, and the current token.
fn run_gated(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands @ [k, v, q, gate, state] = sources(node.tensor())?;
    let (sizes, scale) = (gated_sizes(operands)?, node.params::<f32>());
    let inputs = Inputs::new(node, exec, [k, v, q, gate])?;
    let views = inputs.views();
    let stepper = |StateRows { sequence, head, .. }| {
        let ([mut k, mut v, mut q, mut gate], mut gated) =
            (views.map(RowReader::new), Scratch::<f32>::new(sizes.rows)?);
        Ok(move |token, state: State, out: &mut [f32]| {
            let at = [head, sequence * sizes.tokens + token, 0];
            let (k, v, q, gate) = (k.row(at)?, v.row(at)?, q.row(at)?, gate.row(at)?);
            vectorized! {
                gated.iter_mut().zip(q).zip(gate).for_each(|((gated, q), gate)| *gated = q * scale * gate);
                scale_into(v, reduce::dot(q, k) as f32 * scale, out);
                add_rows_and_update(state.settled(), &gated, out, gate, Outer { down: k, across: v });
            };
            Ok(())
        })
    };
    sizes.run(exec, node.source(state)?, |sequence| sequence, dst, stepper)
}

#[inline(always)]
fn scale_into(values: &[f32], factor: f32, out: &mut [f32]) {
    out.iter_mut().zip(values).for_each(|(out, value)| *out = value * factor);
}

/// A row of the state belongs to a value.
fn run_wkv7(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands @ [r, w, k, v, a, b, state] = sources(node.tensor())?;
    let (sizes, inputs) = (wkv7_sizes(operands)?, Inputs::new(node, exec, [r, w, k, v, a, b])?);
    let views = inputs.views();
    let stepper = |StateRows { sequence, head, rows }| {
        let [mut r, mut w, mut k, mut v, mut a, mut b] = views.map(RowReader::new);
        let mut recalled = Scratch::<f32>::new(rows.len())?;
        Ok(move |token, state: State, out: &mut [f32]| {
            let at = [head, sequence * sizes.tokens + token, 0];
            let (r, w, k, a, b) = (r.row(at)?, w.row(at)?, k.row(at)?, a.row(at)?, b.row(at)?);
            let v = v.part(at, rows.clone())?;
            project(state.values(), a, &mut recalled);
            let terms = [Outer { down: v, across: k }, Outer { down: &recalled, across: b }];
            update_and_project(state, |_| w, terms, r, out);
            Ok(())
        })
    };
    sizes.run(exec, node.source(state)?, |sequence| sequence, dst, stepper)
}
