//! Visits the nodes from last to first, and sums what each one's rule finds for its sources.

use std::collections::HashMap;

use super::overwrites::Overwrites;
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

    let mut walk = Walk { ctx, graph, varying: HashMap::new(), overwrites: Overwrites::of(graph)? };
    let forward = graph.n_nodes();
    for position in 0..forward {
        walk.prepare(graph.node(position), accumulator(position)?)?;
    }
    for position in (0..forward).rev() {
        let node = graph.node(position);
        walk.visit(node, position).map_err(|error| {
            error.context(format_args!("gradient of {} {node}", ops::describe(node).to_string_lossy()))
        })?;
    }
    Ok(())
}

struct Walk<'a> {
    ctx: &'a Context,
    graph: GraphRef,
    /// The nodes that vary smoothly with some parameter.
    varying: HashMap<TensorRef, ()>,
    overwrites: Overwrites,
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
        self.graph.set_grad_acc(node, accumulator)?;
        self.graph.set_grad(node, accumulator)
    }

    fn visit(&self, node: TensorRef, position: usize) -> Result<()> {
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
        let mut new_nodes = (first_new..self.graph.n_nodes()).map(|index| self.graph.node(index));
        new_nodes.try_for_each(|reader| self.overwrites.check_backward_reads(node, position, reader))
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
        self.graph.expand(grad, true)
    }
}
