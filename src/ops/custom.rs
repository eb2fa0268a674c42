//! Ops that call the client or a kernel of our own, or only wait.

use std::time::Duration;

use super::{Backward, Node, OpDef, Placement, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::callback::Callback;
use crate::kernel::{Exec, ViewMut, own_kernel};
use crate::sys::time::monotonic_micros;
use crate::tensor::{Context, MAX_SRC, Op, Shape, TensorRef};

/// The system may oversleep, so the last microseconds of a wait are spent spinning.
const SPIN_MICROS: i64 = 1000;

const fn calling(def: OpDef) -> OpDef {
    def.run(call).supports(|_| true)
}

fn call(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    match own_kernel(&node.tensor()) {
        Some(kernel) => exec.run_own(kernel, node, dst),
        None => exec.call_client(node),
    }
}

pub const MAP_CUSTOM1: OpDef = calling(OpDef::new(c"MAP_CUSTOM1", c"map_custom(x)"));
pub const MAP_CUSTOM2: OpDef = calling(OpDef::new(c"MAP_CUSTOM2", c"map_custom(x,y)"));
pub const MAP_CUSTOM3: OpDef = calling(OpDef::new(c"MAP_CUSTOM3", c"map_custom(x,y,z)"));
pub const CUSTOM: OpDef = calling(OpDef::new(c"CUSTOM", c"custom(x)"));
pub const SLEEP: OpDef = OpDef::new(c"SLEEP", c"sleep(x)").run(wait).supports(|_| true).grad(sleep_grad);

/// A node like the first of one to three operands.
pub fn map_custom<const N: usize>(
    ctx: &Context,
    operands: [TensorRef; N],
    callback: Callback,
    placement: Placement,
) -> Result<TensorRef> {
    let op = const { [Op::MapCustom1, Op::MapCustom2, Op::MapCustom3][N - 1] };
    Ok(callback.attach(node_like(ctx, Op::None, operands[0], placement, operands)?, op))
}

pub fn custom(
    ctx: &Context,
    dtype: Type,
    shape: Shape,
    arguments: &[Option<TensorRef>],
    callback: Callback,
) -> Result<TensorRef> {
    check_count(arguments, MAX_SRC - 1)?;
    Ok(callback.attach(node(ctx, Op::None, dtype, shape, arguments.iter().copied())?, Op::Custom))
}

pub fn custom_inplace(
    ctx: &Context,
    a: TensorRef,
    arguments: &[Option<TensorRef>],
    callback: Callback,
) -> Result<TensorRef> {
    check_count(arguments, MAX_SRC - 2)?;
    let sources = [Some(a)].into_iter().chain(arguments.iter().copied());
    Ok(callback.attach(node_like(ctx, Op::None, a, Placement::InPlace, sources)?, Op::Custom))
}

fn check_count(arguments: &[Option<TensorRef>], most: usize) -> Result<()> {
    ensure!(arguments.len() <= most, "there is room for {most} arguments, not {}", arguments.len());
    Ok(())
}

pub fn sleep(ctx: &Context, a: TensorRef, micros: i32) -> Result<TensorRef> {
    ensure!(micros >= 0, "the time to wait cannot be {micros} microseconds");
    Ok(node_like(ctx, Op::Sleep, a, Placement::InPlace, [a])?.name_after(a, " (sleep)").with_params(micros))
}

fn wait(node: &Node, _: ViewMut, _: &Exec) -> Result<()> {
    let end = monotonic_micros() + i64::from(node.params::<i32>());
    loop {
        match end - monotonic_micros() {
            ..=0 => return Ok(()),
            1..=SPIN_MICROS => std::hint::spin_loop(),
            left => std::thread::sleep(Duration::from_micros((left - SPIN_MICROS) as u64)),
        }
    }
}

fn sleep_grad(step: &mut Backward) -> Result<()> {
    let grad = step.grad;
    step.source(0, |_| Ok(grad))
}
