//! Visits the nodes from last to first, and sums what each one's rule finds for its sources.

use std::collections::HashMap;

use super::overwrites::{Overwrites, overwriting};
use super::portable::make_portable;
use super::{check_has_gradients, checked_seed};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::log::{self, Level};
use crate::ops::{self, Backward, Placement, binary, legal};
use crate::sys::memory::try_insert;
use crate::tensor::{Context, MAX_SRC, Op, TensorFlag, TensorRef};

/// Why a gradient that was built may be wrong. Programs that work on upstream build such graphs, so they are not refused.
#[derive(Debug)]
pub struct Warning(pub String);

impl Warning {
    pub fn log(&self) {
        log::line(Level::Warn, format_args!("ggml_build_backward_expand: {}", self.0));
    }
}

/// Appends the gradient of the sum of the graph's losses for every node that depends on a parameter. Where
/// `accumulator` gives a tensor for a node's position, that node's gradient is added to it.
pub fn build_backward(
    ctx: &Context,
    graph: GraphRef,
    accumulator: impl Fn(usize) -> Result<Option<TensorRef>>,
) -> Result<Option<Warning>> {
    check_has_gradients(graph.checked()?)?;
    let any = |flag| graph.nodes().any(|node| node.has(flag));
    ensure!(
        any(TensorFlag::Param),
        "the graph has no parameter; call ggml_set_param before building the forward graph"
    );
    ensure!(any(TensorFlag::Loss), "the graph has no loss; call ggml_set_loss on one of its nodes");
    graph.clear_gradients();

    let mut walk = Walk { ctx, graph, varying: HashMap::new(), overwrites: Overwrites::of(graph)?, warning: None };
    let forward = graph.n_nodes();
    for position in 0..forward {
        walk.prepare(graph.node(position), accumulator(position)?)?;
    }
    walk.warning = walk.find_hidden_path()?;
    for position in (0..forward).rev() {
        let node = graph.node(position);
        walk.visit(node, position).map_err(|error| {
            error.context(format_args!("gradient of {} {node}", ops::describe(node).to_string_lossy()))
        })?;
    }
    Ok(walk.warning)
}

struct Walk<'a> {
    ctx: &'a Context,
    graph: GraphRef,
    /// The nodes that vary smoothly with some parameter.
    varying: HashMap<TensorRef, ()>,
    overwrites: Overwrites,
    /// The first one found.
    warning: Option<Warning>,
}

impl Walk<'_> {
    fn wanted_sources(&self, node: TensorRef) -> [bool; MAX_SRC] {
        ops::def(node.op()).wanted_sources(node, |source| self.varying.contains_key(&source))
    }

    fn prepare(&mut self, node: TensorRef, accumulator: Option<TensorRef>) -> Result<()> {
        let is_loss = node.has(TensorFlag::Loss);
        let varies = is_loss || node.has(TensorFlag::Param) || self.wanted_sources(node).contains(&true);
        if !varies || node.dtype().is_integer() {
            return Ok(());
        }
        try_insert(&mut self.varying, node, ())?;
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

    /// Looks for a parameter that reaches a loss through memory: one node writes into a cache, and another reads the
    /// cache and not that node. Gradients follow sources, so they miss such a path.
    fn find_hidden_path(&self) -> Result<Option<Warning>> {
        let varies = |tensor: TensorRef| self.varying.contains_key(&tensor);
        let mut leads_to_loss = HashMap::new();
        for (position, node) in self.graph.nodes().enumerate().rev() {
            if node.dtype().is_integer() || !(node.has(TensorFlag::Loss) || leads_to_loss.contains_key(&node)) {
                continue;
            }
            let smooth = ops::def(node.op()).wanted_sources(node, |_| true);
            for source in (0..MAX_SRC).filter(|&index| smooth[index]).filter_map(|index| node.src(index)) {
                try_insert(&mut leads_to_loss, source, ())?;
                let mut writers = self.overwrites.writers_before_read(node, position, source);
                if let Some(writer) = writers.find(|&writer| varies(writer) && !varies(source)) {
                    return Ok(Some(Warning(format!(
                        "the gradient is partial: {node} reads {source} after {}, which depends on a parameter; \
                         read that result instead to include its part",
                        overwriting(writer)
                    ))));
                }
            }
        }
        Ok(None)
    }

    fn visit(&mut self, node: TensorRef, position: usize) -> Result<()> {
        let Some(grad) = self.graph.grad(node) else { return Ok(()) };
        if node.op() == Op::None {
            return self.publish(node, grad);
        }
        let wanted = self.wanted_sources(node);
        if !wanted.contains(&true) {
            return Ok(());
        }
        for source in (0..MAX_SRC).filter(|&index| wanted[index]).filter_map(|index| node.src(index)) {
            self.overwrites.check_forward_read(node, position, source)?;
        }

        let first_new = self.graph.n_nodes();
        for (source, term) in Backward::terms(self.ctx, node, grad, wanted)? {
            self.add_to(source, term)?;
        }
        for reader in (first_new..self.graph.n_nodes()).map(|index| self.graph.node(index)) {
            let warning = self.overwrites.check_backward_reads(node, position, reader)?;
            self.warning = self.warning.take().or(warning);
        }
        Ok(())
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
        make_portable(self.ctx, self.graph, grad)?;
        self.graph.set_grad(tensor, Some(grad))?;
        self.graph.expand(grad, true)
    }
}
