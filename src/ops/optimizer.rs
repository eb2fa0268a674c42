//! Optimizer steps. They write their parameter, and their other state, in place.

use super::operands::{expect, sources};
use super::{Node, OpDef, Placement, legal, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, Scratch, View};
use crate::tensor::{Context, Op, TensorFlag, TensorRef};

pub const OPT_STEP_ADAMW: OpDef = OpDef::new(c"OPT_STEP_ADAMW", c"adamw(x)").run(run_adamw);
pub const OPT_STEP_SGD: OpDef = OpDef::new(c"OPT_STEP_SGD", c"sgd(x)").run(run_sgd);

/// The learning rate, the two decay rates of the moments, eps, the weight decay, and the two bias corrections.
pub const ADAMW_SETTINGS: usize = 7;
/// The learning rate and the weight decay.
pub const SGD_SETTINGS: usize = 2;
/// Elements of each tensor that AdamW holds in L1 at a time.
const PIECE: usize = 1024;

/// The operands are the parameter, its gradient, the two moments and the settings.
pub fn opt_step_adamw(ctx: &Context, operands: [TensorRef; 5]) -> Result<TensorRef> {
    build(ctx, Op::OptStepAdamw, operands, ADAMW_SETTINGS)
}

/// The operands are the parameter, its gradient and the settings.
pub fn opt_step_sgd(ctx: &Context, operands: [TensorRef; 3]) -> Result<TensorRef> {
    build(ctx, Op::OptStepSgd, operands, SGD_SETTINGS)
}

fn build<const N: usize>(ctx: &Context, op: Op, mut operands: [TensorRef; N], settings: usize) -> Result<TensorRef> {
    let parameter = operands[0];
    ensure!(parameter.has(TensorFlag::Param), "{parameter} is not a parameter; call ggml_set_param on it");
    check(operands, settings)?;
    operands[N - 1] = legal::dtype(ctx, operands[N - 1], &[Type::F32])?;
    node_like(ctx, op, parameter, Placement::InPlace, operands)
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

fn run_sgd(node: &Node, exec: &Exec) -> Result<()> {
    let [rate, decay] = settings::<3, SGD_SETTINGS>(node, exec)?;
    let keep = 1.0 - rate * decay;
    exec.map_elements(node.dst(), [node.src(0)?, node.src(1)?], 2, |[old, grad], new| {
        vectorized!(new.iter_mut().zip(old).zip(grad).for_each(|((new, old), grad)| *new = old * keep - rate * grad))
    })
}

fn run_adamw(node: &Node, exec: &Exec) -> Result<()> {
    let [rate, beta1, beta2, eps, decay, unbias1, unbias2] = settings::<5, ADAMW_SETTINGS>(node, exec)?;
    let (keep, grad) = (1.0 - rate * decay, exec.input(node.src(1)?)?);
    let mut views = [node.dst(), node.src(0)?, node.src(2)?, node.src(3)?, grad.view()];
    let flat = views.map(|view| view.reshaped([view.layout().elements(), 1, 1, 1]));
    if let [Some(a), Some(b), Some(c), Some(d), Some(e)] = flat {
        views = [a, b, c, d, e];
    }
    let [result, weights, means, squares, grad]: [View; 5] = views;
    ensure!(!means.is_same_memory(squares), "m and v must be separate tensors");
    let (len, pieces) = (result.shape()[0], result.shape()[0].div_ceil(PIECE));

    exec.for_ranges(result.layout().rows() * pieces, len.min(PIECE) * 6 + 64, |numbers| {
        let (mut room, mut grad) = (Scratch::<[f32; PIECE]>::new(3)?, RowReader::new(grad));
        let rows = numbers.clone().flat_map(|number| result.rows(number / pieces..number / pieces + 1));
        for (number, row) in numbers.zip(rows) {
            let start = number % pieces * PIECE;
            let count = PIECE.min(len - start);
            let [w, m, v] = &mut room[..] else { unreachable!("three pieces were made") };
            let (w, m, v) = (&mut w[..count], &mut m[..count], &mut v[..count]);
            weights.read(row, start, w)?;
            means.read(row, start, m)?;
            squares.read(row, start, v)?;
            let grad = grad.part(row, start..start + count)?;
            vectorized!(for (((w, m), v), g) in w.iter_mut().zip(&mut *m).zip(&mut *v).zip(grad) {
                *m = *m * beta1 + g * (1.0 - beta1);
                *v = *v * beta2 + g * g * (1.0 - beta2);
                *w = *w * keep - rate * (*m * unbias1) / ((*v * unbias2).sqrt() + eps);
            });
            result.write(row, start, w)?;
            means.write(row, start, m)?;
            squares.write(row, start, v)?;
        }
        Ok(())
    })
}
