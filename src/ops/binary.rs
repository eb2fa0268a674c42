//! Pointwise ops of two tensors, the second of which is repeated.

use super::composed::narrowed;
use super::copy::cast;
use super::formula::Formula;
use super::{Backward, Node, OpDef, Placement, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, ViewMut};
use crate::tensor::{Context, Op, TensorRef, UnaryOp};

pub const ADD: OpDef = OpDef::new(c"ADD", c"x+y").run(run_add).in_place().row_local().grad(add_grad);
pub const ADD_ID: OpDef = OpDef::new(c"ADD_ID", c"x[i]+y").run(run_add_id).in_place().constant_in(2).grad(add_id_grad);
pub const SUB: OpDef = OpDef::new(c"SUB", c"x-y").run(run_sub).in_place().row_local().grad(sub_grad);
pub const MUL: OpDef = OpDef::new(c"MUL", c"x*y").run(run_mul).in_place().row_local().grad(mul_grad);
pub const DIV: OpDef = OpDef::new(c"DIV", c"x/y").run(run_div).in_place().row_local().grad(div_grad);

/// The id that selects no row.
const NO_ROW: i32 = -1;

pub fn add(ctx: &Context, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
    binary(ctx, Op::Add, a, b, placement)
}

pub fn sub(ctx: &Context, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
    binary(ctx, Op::Sub, a, b, placement)
}

pub fn mul(ctx: &Context, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
    binary(ctx, Op::Mul, a, b, placement)
}

pub fn div(ctx: &Context, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
    binary(ctx, Op::Div, a, b, placement)
}

fn binary(ctx: &Context, op: Op, a: TensorRef, b: TensorRef, placement: Placement) -> Result<TensorRef> {
    check_operands(a, b)?;
    node_like(ctx, op, a, placement, [a, b])
}

fn check_operands(a: TensorRef, b: TensorRef) -> Result<()> {
    ensure!(
        legal::real(b)?.layout().repeats_to(legal::real(a)?.shape()),
        "{b} cannot be repeated to the shape of {a}: each dimension of the second operand must divide the first's"
    );
    Ok(())
}

/// A sum in another type than that of `a`.
pub fn add_cast(ctx: &Context, a: TensorRef, b: TensorRef, dtype: Type) -> Result<TensorRef> {
    check_operands(a, b)?;
    ensure!(legal::is_real(dtype), "the sum of {a} and {b} must be f32, f16, bf16 or quantized, not {dtype}");
    if a.dtype() != Type::F32 && a.shape()[0] == b.shape()[0] {
        return node(ctx, Op::Add, dtype, a.shape(), [a, b]);
    }
    let in_type =
        |tensor: TensorRef, dtype| if tensor.dtype() == dtype { Ok(tensor) } else { cast(ctx, tensor, dtype) };
    in_type(add(ctx, in_type(a, Type::F32)?, b, Placement::New)?, dtype)
}

/// Adds row `ids[i, j]` of `b` to row `[i, j]` of `a`.
pub fn add_id(ctx: &Context, a: TensorRef, b: TensorRef, ids: TensorRef) -> Result<TensorRef> {
    check_add_id(legal::real(a)?, legal::real(b)?, ids)?;
    node_like(ctx, Op::AddId, a, Placement::New, [a, b, ids])
}

fn check_add_id(a: TensorRef, b: TensorRef, ids: TensorRef) -> Result<()> {
    let [len, n1, n2, _] = a.shape();
    ensure!(b.shape()[0] == len, "the rows of {a} and {b} must have the same length");
    ensure!(b.shape()[2..] == [1, 1], "{b} must be a matrix");
    ensure!(legal::indices(ids)?.shape() == [n1, n2, 1, 1], "{ids} must be [{n1}, {n2}], an id for each row of {a}");
    Ok(())
}

fn operate(node: &Node, dst: ViewMut, exec: &Exec, kernel: impl Fn([&[f32]; 2], &mut [f32]) + Sync) -> Result<()> {
    exec.map_elements(dst, [node.src(0)?, node.src(1)?], 1, kernel)
}

fn add_slices([a, b]: [&[f32]; 2], y: &mut [f32]) {
    pointwise!(y, |a, b| a + b);
}

fn run_add(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    operate(node, dst, exec, add_slices)
}

fn run_sub(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    operate(node, dst, exec, |[a, b], y| pointwise!(y, |a, b| a - b))
}

fn run_mul(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    operate(node, dst, exec, |[a, b], y| pointwise!(y, |a, b| a * b))
}

fn run_div(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    operate(node, dst, exec, |[a, b], y| pointwise!(y, |a, b| a / b))
}

fn run_add_id(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let tensor = node.tensor();
    check_add_id(tensor.operand(0)?, tensor.operand(1)?, tensor.operand(2)?)?;
    let (table, ids) = (exec.input(node.src(1)?)?, exec.read::<i32>(node.src(2)?)?);
    let (table, ids, per_token) = (table.view(), &*ids, dst.shape()[1]);
    let rows = table.shape()[1];
    exec.map_rows(dst, [node.matching_src(0)?], 1, |[i1, i2, _], [a], y| {
        let id = ids[i2 * per_token + i1];
        match usize::try_from(id) {
            Ok(row) if row < rows => add_slices([a, RowReader::new(table).row([row, 0, 0])?], y),
            _ if id == NO_ROW => y.copy_from_slice(a),
            _ => bail!(OutOfRange: "id {id} at [{i1}, {i2}] is outside the {rows} rows of {}", table.layout()),
        }
        Ok(())
    })
}

fn add_grad(step: &mut Backward) -> Result<()> {
    let (f, grad) = (Formula(step.ctx), step.grad);
    step.source(0, |_| Ok(grad))?;
    step.source(1, |b| f.summed_to(grad, b.shape()))
}

fn sub_grad(step: &mut Backward) -> Result<()> {
    let (f, grad) = (Formula(step.ctx), step.grad);
    step.source(0, |_| Ok(grad))?;
    step.source(1, |b| f.apply(UnaryOp::Neg, f.summed_to(grad, b.shape())?))
}

fn mul_grad(step: &mut Backward) -> Result<()> {
    let (f, node, grad) = (Formula(step.ctx), step.node, step.grad);
    step.source(0, |_| f.mul(grad, node.operand(1)?))?;
    step.source(1, |b| f.summed_to(f.mul(grad, node.operand(0)?)?, b.shape()))
}

fn div_grad(step: &mut Backward) -> Result<()> {
    let (f, node) = (Formula(step.ctx), step.node);
    let of_a = f.div(step.grad, node.operand(1)?)?;
    step.source(0, |_| Ok(of_a))?;
    step.source(1, |b| f.apply(UnaryOp::Neg, f.summed_to(f.mul(of_a, node)?, b.shape())?))
}

fn add_id_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, [len, n1, n2, _]) = (Formula(ctx), node.shape());
    step.source(0, |_| Ok(grad))?;
    step.source(1, |table| {
        // A spare first row takes what belongs to none.
        let (rows, shifted) = (table.shape()[1] + 1, f.affine(f.floats(node.operand(2)?)?, 1.0, -NO_ROW as f32)?);
        narrowed(ctx, f.scattered(f.summed_to(grad, [len, n1, n2, 1])?, shifted, rows)?, 1, 1..rows)
    })
}
