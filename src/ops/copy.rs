//! Copies, which may change the type, the shape and the strides.

use super::view::reshape;
use super::{Backward, Node, OpDef, Placement, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, ViewMut};
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

const fn copying(def: OpDef) -> OpDef {
    def.run(run).supports(supports).grad(grad)
}

pub const DUP: OpDef = copying(OpDef::new(c"DUP", c"x"));
pub const CPY: OpDef = copying(OpDef::new(c"CPY", c"x-\\>y")).constant_in(1);
pub const CONT: OpDef = copying(OpDef::new(c"CONT", c"cont(x)"));

pub fn dup(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    node_like(ctx, Op::Dup, a, placement, [a])
}

/// A view of `b` that holds the elements of `a`.
pub fn cpy(ctx: &Context, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    ensure!(a.elements() == b.elements(), "{a} has {} elements, but {b} has {}", a.elements(), b.elements());
    check_convertible(a, b.dtype())?;
    let copy = node_like(ctx, Op::Cpy, b, Placement::InPlace, [a, b])?;
    match b.name() {
        name if name.is_empty() => _ = copy.name_after(a, " (copy)"),
        name => copy.set_joined_name(&[name.as_bytes(), b" (copy of ", a.name().as_bytes(), b")"]),
    }
    Ok(copy)
}

pub fn cast(ctx: &Context, a: TensorRef, dtype: Type) -> Result<TensorRef> {
    check_convertible(a, dtype)?;
    let copy = ctx.new_tensor(dtype, a.shape())?;
    // Plugins look for the destination of any copy in source 1.
    Ok(copy.computed_by(Op::Cpy, [a, copy]).name_after(a, " (copy)"))
}

pub fn cont(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    cont_as(ctx, a, a.shape())
}

pub fn cont_as(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    check_same_count(a, shape)?;
    Ok(node(ctx, Op::Cont, a.dtype(), shape, [a])?.name_after(a, " (cont)"))
}

pub(super) fn check_same_count(a: TensorRef, shape: Shape) -> Result<Layout> {
    let layout = Layout::contiguous(a.dtype(), shape)?;
    let (has, needs) = (a.elements(), layout.elements());
    ensure!(has == needs, "{a} has {has} elements, but the shape {shape:?} needs {needs}");
    Ok(layout)
}

fn is_convertible(from: Type, to: Type) -> bool {
    from == to || (from.decoder().is_some() && to.encoder().is_some())
}

/// Quantizing to a type that the CPU cannot write is left to `supports`, since a plugin may be able to.
fn check_convertible(a: TensorRef, to: Type) -> Result<()> {
    ensure!(a.dtype() == to || a.dtype().decoder().is_some(), Unsupported: "{a} cannot be converted to {to}");
    Ok(())
}

fn supports(node: TensorRef) -> bool {
    node.src(0).is_some_and(|source| is_convertible(source.dtype(), node.dtype()))
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.copy(node.src(0)?, dst)
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |a| if a.shape() == grad.shape() { Ok(grad) } else { reshape(ctx, grad, a.shape()) })
}
