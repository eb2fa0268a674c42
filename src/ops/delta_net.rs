//! Gated delta networks.

use super::operands::{Inputs, each, expect, sources};
use super::{Node, OpDef, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::recurrence::{Recurrence, StateRows};
use crate::kernel::{Exec, RowReader, Scratch, ViewMut};
use crate::simd::math;
use crate::simd::matrix::{Outer, State, project, update_and_project};
use crate::tensor::{Context, Layout, Op, TensorRef};

pub const GATED_DELTA_NET: OpDef = OpDef::new(c"GATED_DELTA_NET", c"gated_delta_net(q, k, v, g, beta, s)").run(run);

/// The operands are q, k, v, the gate, beta and the state.
pub fn gated_delta_net(ctx: &Context, operands: [TensorRef; 6], snapshots: i64) -> Result<TensorRef> {
    let sizes = sizes(operands, snapshots)?;
    let width = sizes.rows * sizes.heads;
    let height = sizes.elements()?.checked_div(width).unwrap_or(sizes.tokens * sizes.sequences);
    let [q, k, v, gate, beta, state] = each(ctx, operands, |ctx, operand| legal::dtype(ctx, operand, &[Type::F32]))?;
    let [q, k, v] = each(ctx, [q, k, v], |ctx, operand| legal::layout(ctx, operand, Layout::has_contiguous_rows))?;
    let [gate, beta, state] = each(ctx, [gate, beta, state], legal::contiguous)?;
    let result = node(ctx, Op::GatedDeltaNet, Type::F32, [width, height, 1, 1], [q, k, v, gate, beta, state])?;
    Ok(result.with_params(snapshots as i32))
}

fn sizes([q, k, v, gate, beta, state]: [TensorRef; 6], snapshots: i64) -> Result<Recurrence> {
    let [size, heads, tokens, sequences] = legal::float(v)?.shape();
    for (role, operand) in [("q", q), ("k", k)] {
        let [_, own_heads, _, own_sequences] = operand.shape();
        expect(role, operand, [size, own_heads, tokens, own_sequences])?;
        ensure!(
            heads.is_multiple_of(own_heads) && sequences.is_multiple_of(own_sequences),
            "{role} is {operand}, but its heads and sequences must divide those of v, {v}"
        );
    }
    expect("the gate", gate, [if gate.shape()[0] == 1 { 1 } else { size }, heads, tokens, sequences])?;
    expect("beta", beta, [1, heads, tokens, sequences])?;
    expect("the state", state, [size, size, heads, sequences])?;
    ensure!((1..=i32::MAX.into()).contains(&snapshots), "K must be 1 to {}, not {snapshots}", i32::MAX);
    let snapshots = snapshots as usize;
    Ok(Recurrence { row_len: size, rows: size, heads, tokens, sequences, snapshots, independent_rows: true })
}

/// A row of the state belongs to a value. It decays, moves towards recalling that value for the key, and answers the
/// query. The decay is folded into the key for the recall, so that the state is written once for each token.
fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands @ [q, k, v, gate, beta, state] = sources(node.tensor())?;
    let (sizes, inputs) =
        (sizes(operands, node.params::<i32>().into())?, Inputs::new(node, exec, [q, k, v, gate, beta])?);
    let (views, scale) = (inputs.views(), (sizes.row_len as f32).sqrt().recip());
    let stepper = |StateRows { sequence, head, rows }| {
        // Heads repeat in turn, and each sequence serves a run.
        let shared = |[_, heads, _, sequences]: [usize; 4]| (head % heads, sequence / (sizes.sequences / sequences));
        let ((q_head, q_sequence), (k_head, k_sequence)) = (shared(views[0].shape()), shared(views[1].shape()));
        let [mut q, mut k, mut v, mut gate, mut beta] = views.map(RowReader::new);
        let mut room = Scratch::<f32>::new(2 * sizes.row_len + rows.len())?;
        Ok(move |token, state: State, out: &mut [f32]| {
            let at = [head, token, sequence];
            let (q, k) = (q.row([q_head, token, q_sequence])?, k.row([k_head, token, k_sequence])?);
            let (v, gate, beta) = (v.part(at, rows.clone())?, gate.row(at)?, beta.row(at)?[0]);
            let (decay, room) = room.split_at_mut(k.len());
            let (decayed_key, change) = room.split_at_mut(k.len());
            vectorized! {
                match *gate {
                    [gate] => decay.fill(math::exp(gate)),
                    _ => decay.iter_mut().zip(gate).for_each(|(decay, &gate)| *decay = math::exp(gate)),
                }
                decayed_key.iter_mut().zip(k).zip(&*decay).for_each(|((decayed, k), decay)| *decayed = k * decay);
                project(state.values(), decayed_key, change);
                change.iter_mut().zip(v).for_each(|(change, v)| *change = (v - *change) * beta);
                let (term, decay) = ([Outer { down: change, across: k }], &*decay);
                match gate.len() {
                    1 => update_and_project(state, |_| decay[0], term, q, out),
                    _ => update_and_project(state, |_| decay, term, q, out),
                }
                out.iter_mut().for_each(|out| *out *= scale);
            };
            Ok(())
        })
    };
    sizes.run(exec, node.source(state)?, |sequence| sequence, dst, stepper)
}
