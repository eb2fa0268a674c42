//! Puts the nodes of a gradient into forms that every plugin reads correctly.
//!
//! Our kernels take any strides and any float type, so the rules need not care. Plugins accept some such nodes too, and
//! then misread them: CUDA and Vulkan take the second source of `SILU_BACK` as contiguous whatever its strides are.

use std::collections::HashMap;

use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::{copy, legal};
use crate::sys::memory::{try_insert, try_push};
use crate::tensor::{Context, Layout, MAX_SRC, Op, TensorRef};

/// Adds a part of a gradient to the graph.
pub fn append(ctx: &Context, graph: GraphRef, root: TensorRef) -> Result<()> {
    make_portable(ctx, graph, root)?;
    graph.expand(root, true)
}

/// Puts a copy or a cast before each source that needs one, in `root` and its ancestors outside `graph`.
fn make_portable(ctx: &Context, graph: GraphRef, root: TensorRef) -> Result<()> {
    let (mut pending, mut seen) = (vec![root], HashMap::new());
    while let Some(node) = pending.pop() {
        if graph.visited().find(node).is_some() || seen.contains_key(&node) {
            continue;
        }
        try_insert(&mut seen, node, ())?;
        for (index, source) in (0..MAX_SRC).filter_map(|index| Some((index, node.src(index)?))) {
            try_push(&mut pending, source)?;
            node.set_src(index, Some(portable_source(ctx, node, index, source)?));
        }
    }
    Ok(())
}

fn portable_source(ctx: &Context, node: TensorRef, index: usize, source: TensorRef) -> Result<TensorRef> {
    let is_destination = index == 0 && node.view_src().is_some();
    if is_destination || source.dtype().is_quantized() || source.is_empty() || takes_any_form(node.op(), index) {
        return Ok(source);
    }
    // Products and look-ups have kernels for 16-bit weights, which would be costly to cast.
    let is_weight = index == 0 && matches!(node.op(), Op::MulMat | Op::MulMatId | Op::OutProd | Op::GetRows);
    if matches!(source.dtype(), Type::F16 | Type::BF16) && node.dtype() == Type::F32 && !is_weight {
        return copy::cast(ctx, source, Type::F32);
    }
    legal::layout(ctx, source, safe_layout(node.op(), index))
}

/// True for views and copies, for sources that give only a shape, and for ops whose constructors leave nothing to do.
fn takes_any_form(op: Op, index: usize) -> bool {
    op.is_empty()
        || matches!(op, Op::Cpy | Op::Cont | Op::Dup | Op::Fill | Op::SetRows | Op::SoftMax)
        || matches!((op, index), (Op::Im2col | Op::Im2col3d, 0) | (Op::Im2colBack, 1))
}

/// The layouts of source `index` that plugins either read correctly or decline.
fn safe_layout(op: Op, index: usize) -> fn(&Layout) -> bool {
    match op {
        Op::OutProd if index == 1 => |layout| layout.strides[usize::from(layout.is_transposed())] == size_of::<f32>(),
        Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Scale | Op::Clamp | Op::Unary => has_adjacent_elements,
        Op::Repeat | Op::RepeatBack | Op::SumRows | Op::Mean | Op::Concat | Op::GetRows => has_adjacent_elements,
        Op::MulMat | Op::MulMatId | Op::OutProd => has_adjacent_elements,
        _ => Layout::is_contiguous,
    }
}

fn has_adjacent_elements(layout: &Layout) -> bool {
    layout.strides[0] == layout.dtype.block_bytes()
}
