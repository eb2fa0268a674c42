//! Optimizer steps. They write their parameter, and their other state, in place.

use super::copy::{cast, cpy};
use super::formula::Formula;
use super::operands::{expect, sources};
use super::{Node, OpDef, Placement, legal, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Part, RowReader, Scratch, ViewMut};
use crate::tensor::{Context, Op, TensorFlag, TensorRef};

pub const OPT_STEP_ADAMW: OpDef = OpDef::new(c"OPT_STEP_ADAMW", c"adamw(x)").run(run_adamw).updates(2).updates(3);
pub const OPT_STEP_SGD: OpDef = OpDef::new(c"OPT_STEP_SGD", c"sgd(x)").run(run_sgd);

/// The learning rate, the two decay rates of the moments, eps, the weight decay, and the two bias corrections.
pub const ADAMW_SETTINGS: usize = 7;
/// The learning rate and the weight decay.
pub const SGD_SETTINGS: usize = 2;
/// The one operand before the settings that a step does not update.
const GRADIENT: usize = 1;
/// Elements of each tensor that AdamW holds in L1 at a time.
const PIECE: usize = 1024;

/// The operands are the parameter, its gradient, the two moments and the settings.
pub fn opt_step_adamw(ctx: &Context, operands: [TensorRef; 5]) -> Result<TensorRef> {
    check_parameter(operands[0])?;
    build(ctx, Op::OptStepAdamw, operands, ADAMW_SETTINGS)
}

/// The operands are the parameter, its gradient and the settings.
pub fn opt_step_sgd(ctx: &Context, operands: [TensorRef; 3]) -> Result<TensorRef> {
    check_parameter(operands[0])?;
    build(ctx, Op::OptStepSgd, operands, SGD_SETTINGS)
}

/// A step of AdamW, or without `moments` of gradient descent. `weights` need not be marked as a parameter.
pub fn step(
    ctx: &Context,
    weights: TensorRef,
    grad: TensorRef,
    moments: Option<[TensorRef; 2]>,
    settings: TensorRef,
) -> Result<TensorRef> {
    match moments {
        Some([m, v]) => build(ctx, Op::OptStepAdamw, [weights, grad, m, v, settings], ADAMW_SETTINGS),
        None => build(ctx, Op::OptStepSgd, [weights, grad, settings], SGD_SETTINGS),
    }
}

/// The F32 `master` of a 16-bit `parameter`, brought up to date. An element that no longer rounds to the parameter's
/// takes that value, so a master may start as zeros, and the client may change the parameter between steps.
pub fn refreshed_master(ctx: &Context, master: TensorRef, parameter: TensorRef) -> Result<TensorRef> {
    let f = Formula(ctx);
    let (stored, rounded) = (f.floats(parameter)?, f.floats(cast(ctx, master, parameter.dtype())?)?);
    let remainder = f.mul(f.sub(master, stored)?, f.equal(rounded, stored)?)?;
    cpy(ctx, f.add(stored, remainder)?, master)
}

fn check_parameter(parameter: TensorRef) -> Result<()> {
    ensure!(parameter.has(TensorFlag::Param), "{parameter} is not a parameter; call ggml_set_param on it");
    Ok(())
}

fn build<const N: usize>(ctx: &Context, op: Op, mut operands: [TensorRef; N], settings: usize) -> Result<TensorRef> {
    check(operands, settings)?;
    for (_, updated) in operands[..N - 1].iter().enumerate().filter(|&(index, _)| index != GRADIENT) {
        ensure!(
            updated.dtype() == Type::F32,
            Unsupported: "{updated} must be f32, since rounding would lose small steps; step an f32 copy and ggml_cpy it \
                          back, or train with ggml_opt_init or ggml_opt_fit, which keep such a copy"
        );
    }
    operands[N - 1] = legal::dtype(ctx, operands[N - 1], &[Type::F32])?;
    node_like(ctx, op, operands[0], Placement::InPlace, operands)
}

fn check<const N: usize>(operands: [TensorRef; N], count: usize) -> Result<()> {
    let (roles, settings) = (["the parameter", "the gradient", "m", "v"], legal::float(operands[N - 1])?);
    ensure!(settings.elements() == count, "the settings {settings} must have {count} elements");
    roles.iter().zip(&operands[..N - 1]).try_for_each(|(role, &operand)| expect(role, operand, operands[0].shape()))
}

fn settings<const N: usize, const COUNT: usize>(node: &Node, exec: &Exec) -> Result<[f32; COUNT]> {
    let operands = sources::<N>(node.tensor())?;
    check(operands, COUNT)?;
    expect("the result", node.tensor(), operands[0].shape())?;
    let values = exec.read::<f32>(node.src(N - 1)?)?;
    Ok(std::array::from_fn(|index| values[index]))
}

fn run_sgd(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let [rate, decay] = settings::<3, SGD_SETTINGS>(node, exec)?;
    let keep = 1.0 - rate * decay;
    exec.map_elements(dst, [node.src(0)?, node.src(1)?], 2, |[old, grad], new| {
        vectorized!(new.iter_mut().zip(old).zip(grad).for_each(|((new, old), grad)| *new = old * keep - rate * grad))
    })
}

fn run_adamw(node: &Node, mut dst: ViewMut, exec: &Exec) -> Result<()> {
    let [rate, beta1, beta2, eps, decay, unbias1, unbias2] = settings::<5, ADAMW_SETTINGS>(node, exec)?;
    let (keep, grad) = (1.0 - rate * decay, exec.input(node.src(1)?)?);
    let (mut outputs, mut grad) = ([node.take_state(2)?, node.take_state(3)?], grad.view());
    exec.copy(node.src(0)?, dst.by_ref())?;
    let flat = [dst.layout().elements(), 1, 1, 1];
    let views = [dst.raw(), outputs[0].raw(), outputs[1].raw(), grad.raw()];
    if views.iter().all(|view| view.reshaped(flat).is_some()) {
        let all_can = "all four can be one row";
        (dst, grad) = (dst.reshaped(flat).expect(all_can), grad.reshaped(flat).expect(all_can));
        outputs = outputs.map(|view| view.reshaped(flat).expect(all_can));
    }
    let ([means, squares], cost) = (outputs, dst.shape()[0].min(PIECE) * 6 + 64);

    exec.workers.for_parts([dst, means, squares], [PIECE, 1, 1, 1], cost, |parts| {
        let (mut room, mut grad) = (Scratch::<[f32; PIECE]>::new(3)?, RowReader::new(grad));
        for Part { ranges: [piece, i1, i2, i3], views: [mut weights, mut means, mut squares] } in parts {
            let [w, m, v] = &mut room[..] else { unreachable!("three pieces were made") };
            let (w, m, v) = (&mut w[..piece.len()], &mut m[..piece.len()], &mut v[..piece.len()]);
            weights.as_view().read([0; 3], 0, w)?;
            means.as_view().read([0; 3], 0, m)?;
            squares.as_view().read([0; 3], 0, v)?;
            let grad = grad.part([i1.start, i2.start, i3.start], piece)?;
            vectorized!(for (((w, m), v), g) in w.iter_mut().zip(&mut *m).zip(&mut *v).zip(grad) {
                *m = *m * beta1 + g * (1.0 - beta1);
                *v = *v * beta2 + g * g * (1.0 - beta2);
                *w = *w * keep - rate * (*m * unbias1) / ((*v * unbias2).sqrt() + eps);
            });
            weights.write([0; 3], 0, w)?;
            means.write([0; 3], 0, m)?;
            squares.write([0; 3], 0, v)?;
        }
        Ok(())
    })
}
