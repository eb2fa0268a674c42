//! Visits the nodes from last to first, and sums what each one's rule finds for its sources.

use std::collections::HashMap;

use super::memory::MemoryGradients;
use super::overwrites::{Overwrites, is_writer, only_views};
use super::portable::append;
use super::snapshots::Snapshots;
use super::{check_has_gradients, checked_seed};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::{self, Backward, Placement, binary, legal};
use crate::sys::memory::try_insert;
use crate::tensor::{Context, MAX_SRC, Op, TensorFlag, TensorRef};

/// Appends the gradient of the sum of the graph's losses for every node that depends on a parameter. Where
/// `accumulator` gives a tensor for a node's position, that node's gradient is added to it.
pub fn build_backward(
    ctx: &Context,
    graph: GraphRef,
    accumulator: impl Fn(usize) -> Result<Option<TensorRef>>,
) -> Result<()> {
    check_has_gradients(graph.checked()?)?;
    let any = |flag| graph.nodes().any(|node| node.has(flag));
    ensure!(
        any(TensorFlag::Param),
        "the graph has no parameter; call ggml_set_param before building the forward graph"
    );
    ensure!(any(TensorFlag::Loss), "the graph has no loss; call ggml_set_loss on one of its nodes");
    graph.clear_gradients();

    let mut walk = Walk {
        ctx,
        graph,
        varying: HashMap::new(),
        varying_at_first: HashMap::new(),
        overwrites: Overwrites::of(graph)?,
        memory: MemoryGradients::new(ctx, graph),
        snapshots: Snapshots::default(),
    };
    let forward = graph.n_nodes();
    for position in 0..forward {
        walk.prepare(graph.node(position), position, accumulator(position)?)?;
    }
    for position in (0..forward).rev() {
        let node = graph.node(position);
        walk.visit(node, position).map_err(|error| {
            error.context(format_args!("gradient of {} {node}", ops::describe(node).to_string_lossy()))
        })?;
    }
    walk.snapshots.put_in_order(graph)
}

struct Walk<'a> {
    ctx: &'a Context,
    graph: GraphRef,
    /// The nodes that vary smoothly with some parameter.
    varying: HashMap<TensorRef, ()>,
    /// The owners of overwritten memory whose first values vary.
    varying_at_first: HashMap<TensorRef, ()>,
    overwrites: Overwrites,
    memory: MemoryGradients<'a>,
    snapshots: Snapshots,
}

impl Walk<'_> {
    /// Whether `node`, at `position`, finds other values in `source` than those that it was given.
    fn reads_memory(&self, node: TensorRef, position: usize, source: TensorRef) -> bool {
        !only_views(node) && self.overwrites.is_overwritten(source, position)
    }

    fn wanted_sources(&self, node: TensorRef, position: usize) -> [bool; MAX_SRC] {
        let varies = |tensor| self.varying.contains_key(&tensor);
        let memory_varies = |source: TensorRef| {
            self.varying_at_first.contains_key(&source.base())
                || self.overwrites.hidden_writers(source, position).any(varies)
        };
        ops::def(node.op()).wanted_sources(node, |source| {
            varies(source) || self.reads_memory(node, position, source) && memory_varies(source)
        })
    }

    fn prepare(&mut self, node: TensorRef, position: usize, accumulator: Option<TensorRef>) -> Result<()> {
        let is_loss = node.has(TensorFlag::Loss);
        let varies = is_loss || node.has(TensorFlag::Param) || self.wanted_sources(node, position).contains(&true);
        if !varies || node.dtype().is_integer() {
            return Ok(());
        }
        try_insert(&mut self.varying, node, ())?;
        if sets_first_values(node) && self.overwrites.has_writers(node.base()) {
            try_insert(&mut self.varying_at_first, node.base(), ())?;
        }
        let accumulator = match accumulator {
            Some(seed) if is_loss => Some(checked_seed(seed)?),
            None if is_loss => Some(checked_seed(self.ctx.new_tensor(Type::F32, node.shape())?)?),
            Some(sum) if !sum.dtype().is_float() || sum.shape() != node.shape() => {
                bail!("the accumulator {sum} must hold floats in the shape of its node, {node}")
            }
            other => other,
        };
        // It holds its value from one computation to the next, so the graph allocator must not reuse its memory.
        accumulator.map_or(Ok(()), |lasting| lasting.declare(TensorFlag::Output))?;
        self.graph.set_grad_acc(node, accumulator)?;
        self.graph.set_grad(node, accumulator)
    }

    fn visit(&mut self, node: TensorRef, position: usize) -> Result<()> {
        if is_writer(node) || sets_first_values(node) {
            self.collect_from_memory(node, position)?;
        }
        let Some(grad) = self.graph.grad(node) else { return Ok(()) };
        if node.op() == Op::None {
            return self.publish(node, grad);
        }
        // No node has to read a loss, so a view that is one stands for the memory under it.
        if only_views(node) && node.has(TensorFlag::Loss) && self.overwrites.is_overwritten(node, position) {
            return self.memory.add(node, grad);
        }
        let wanted = self.wanted_sources(node, position);
        if !wanted.contains(&true) {
            return Ok(());
        }

        let first_new = self.graph.n_nodes();
        for (source, term) in Backward::terms(self.ctx, node, grad, wanted)? {
            match self.reads_memory(node, position, source) {
                true => self.memory.add(source, term)?,
                false => self.add_to(source, term)?,
            }
        }
        for index in first_new..self.graph.n_nodes() {
            self.snapshots.protect(self.ctx, self.graph, &self.overwrites, position, self.graph.node(index))?;
        }
        Ok(())
    }

    /// Gives `node` the gradient from those that have read its values through another tensor.
    fn collect_from_memory(&mut self, node: TensorRef, position: usize) -> Result<()> {
        let varies = |tensor| self.varying.contains_key(&tensor);
        let varied_before = |bytes| {
            node.view_src().is_some_and(|base| {
                self.varying_at_first.contains_key(&base)
                    || self.overwrites.writers(base, bytes, 0..position).any(varies)
            })
        };
        self.memory.take(node, varies(node), varied_before)?.map_or(Ok(()), |term| self.add_to(node, term))
    }

    fn add_to(&self, source: TensorRef, term: TensorRef) -> Result<()> {
        // The accumulator of a loss holds the seed, which must stay as it is from one computation to the next.
        let accumulates = self.graph.grad_acc(source).is_some() && !source.has(TensorFlag::Loss);
        let sum = match self.graph.grad(source) {
            Some(sum) => {
                binary::add(self.ctx, sum, term, if accumulates { Placement::InPlace } else { Placement::New })?
            }
            None => term,
        };
        self.record(source, sum)
    }

    /// Clients read a parameter's gradient as an array after computing, even if another node has used it too.
    fn publish(&self, parameter: TensorRef, grad: TensorRef) -> Result<()> {
        if self.graph.grad_acc(parameter).is_some() {
            return Ok(());
        }
        let grad = legal::contiguous(self.ctx, grad)?;
        grad.declare(TensorFlag::Output)?;
        self.record(parameter, grad)
    }

    fn record(&self, tensor: TensorRef, grad: TensorRef) -> Result<()> {
        grad.set_joined_name(&[b"grad for ", tensor.name().as_bytes()]);
        self.graph.set_grad(tensor, Some(grad))?;
        append(self.ctx, self.graph, grad)
    }
}

/// True for a parameter, and for a node with memory of its own.
fn sets_first_values(node: TensorRef) -> bool {
    node.view_src().is_none() || node.op() == Op::None
}
