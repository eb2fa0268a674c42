//! Normalizations.

mod grad;
pub mod groups;
pub mod rows;

use bytemuck::{Pod, Zeroable};

use super::unary::backward;
use super::{Node, OpDef, Placement, legal, node_like};
use crate::error::Result;
use crate::kernel::{Exec, ViewMut};
use crate::tensor::{Context, Op, TensorRef};

pub const NORM: OpDef = OpDef::new(c"NORM", c"norm(x)").run(run_norm).row_local().grad(grad::layer);
pub const RMS_NORM: OpDef = OpDef::new(c"RMS_NORM", c"rms_norm(x)").run(run_rms).in_place().row_local().grad(grad::rms);
pub const RMS_NORM_BACK: OpDef =
    OpDef::new(c"RMS_NORM_BACK", c"rms_norm_back(x)").run(run_rms_back).in_place().row_local().grad(grad::of_rms_back);
pub const GROUP_NORM: OpDef = OpDef::new(c"GROUP_NORM", c"group_norm(x)").run(groups::run).grad(grad::group);
pub const L2_NORM: OpDef = OpDef::new(c"L2_NORM", c"l2_norm(x)").run(run_l2).row_local().grad(grad::l2);

/// The work for an element, against an addition.
const COST: usize = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Groups {
    count: i32,
    eps: f32,
}

impl Groups {
    /// The channels in each group but the last, which takes what is left.
    fn channels(self, a: TensorRef) -> Result<usize> {
        ensure!(self.count > 0, "{a} cannot be cut into {} groups: there must be at least one", self.count);
        Ok(a.shape()[2].div_ceil(self.count as usize))
    }
}

pub fn norm(ctx: &Context, a: TensorRef, eps: f32, placement: Placement) -> Result<TensorRef> {
    by_rows(ctx, Op::Norm, a, eps, placement)
}

pub fn rms_norm(ctx: &Context, a: TensorRef, eps: f32, placement: Placement) -> Result<TensorRef> {
    by_rows(ctx, Op::RmsNorm, a, eps, placement)
}

pub fn l2_norm(ctx: &Context, a: TensorRef, eps: f32, placement: Placement) -> Result<TensorRef> {
    by_rows(ctx, Op::L2Norm, a, eps, placement)
}

pub fn rms_norm_back(ctx: &Context, grad: TensorRef, x: TensorRef, eps: f32) -> Result<TensorRef> {
    Ok(backward(ctx, Op::RmsNormBack, grad, x, Placement::New)?.with_params(eps))
}

pub fn group_norm(ctx: &Context, a: TensorRef, groups: i32, eps: f32, placement: Placement) -> Result<TensorRef> {
    let groups = Groups { count: groups, eps };
    groups.channels(a)?;
    Ok(node_like(ctx, Op::GroupNorm, legal::real(a)?, placement, [a])?.with_params(groups))
}

fn by_rows(ctx: &Context, op: Op, a: TensorRef, eps: f32, placement: Placement) -> Result<TensorRef> {
    ensure!(eps >= 0.0, "the epsilon for {a} is {eps}, but must be zero or more");
    Ok(node_like(ctx, op, legal::real(a)?, placement, [a])?.with_params(eps))
}

fn run_rows(node: &Node, dst: ViewMut, exec: &Exec, normalize: fn(&[f32], f32, &mut [f32])) -> Result<()> {
    let eps = node.params();
    exec.map_rows(dst, [node.matching_src(0)?], COST, |_, [x], y| {
        normalize(x, eps, y);
        Ok(())
    })
}

fn run_norm(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    run_rows(node, dst, exec, rows::layer_norm)
}

fn run_rms(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    run_rows(node, dst, exec, rows::rms_norm)
}

fn run_l2(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    run_rows(node, dst, exec, rows::l2_norm)
}

fn run_rms_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let eps = node.params();
    exec.map_rows(dst, [node.matching_src(0)?, node.matching_src(1)?], COST, |_, [grad, x], y| {
        rows::rms_norm_back(grad, x, eps, y);
        Ok(())
    })
}
