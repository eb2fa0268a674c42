//! Builds the graphs of a training step. They grow as needed, so a client has no size to guess.

use super::Objective;
use super::state::{Slots, State};
use super::update::{self, Update};
use crate::autodiff::build_backward;
use crate::backend::{TensorMap, reserve_entries};
use crate::error::{ErrorKind, Result};
use crate::graph::GraphRef;
use crate::sys::memory::try_push;
use crate::tensor::{Context, MAX_SRC, Op, TensorFlag, TensorRef};

fn tensor_count(graph: GraphRef) -> usize {
    graph.n_nodes() + graph.n_leafs()
}

/// A copy of `start` that `extend` has added to, first with room for `size` nodes and then with more if that is full.
fn extended(
    ctx: &Context,
    start: Option<GraphRef>,
    mut size: usize,
    mut extend: impl FnMut(GraphRef) -> Result<()>,
) -> Result<GraphRef> {
    loop {
        let graph = GraphRef::new(ctx, size, true)?;
        match start.map_or(Ok(()), |start| start.copy_to(graph)).and_then(|()| extend(graph)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => size *= 2,
            result => return result.map(|()| graph),
        }
    }
}

/// The client's graph, if there is one, and then the objective.
pub fn forward(ctx: &Context, model: Option<GraphRef>, objective: &Objective) -> Result<GraphRef> {
    let size = model.map_or(0, tensor_count) + 64;
    let graph = extended(ctx, model, size, |graph| objective.results().try_for_each(|node| graph.expand(node, true)))?;
    match graph.nodes().find(|&node| node.has(TensorFlag::Loss) && node != objective.loss) {
        Some(node) => bail!("{node} is marked as a loss; add it to the outputs instead"),
        None => Ok(graph),
    }
}

pub fn with_gradients(ctx: &Context, forward: GraphRef, state: &State) -> Result<GraphRef> {
    let accumulator =
        |node: TensorRef| if node.has(TensorFlag::Loss) { Some(state.seed) } else { state.slots(node).accumulator };
    extended(ctx, Some(forward), 6 * tensor_count(forward), |graph| {
        build_backward(ctx, graph, |position| Ok(accumulator(forward.node(position))))
    })
}

/// With `max_norm`, the gradients are clipped first.
pub fn with_steps(ctx: &Context, backward: GraphRef, state: &State, max_norm: Option<f32>) -> Result<GraphRef> {
    let update = |parameter: TensorRef| {
        let (Slots { moments, master, .. }, settings) = (state.slots(parameter), state.settings);
        Some(Update { parameter, gradient: backward.grad(parameter)?, settings, moments, master, momentum: None })
    };
    let updates: Vec<_> = backward.nodes().filter(|node| node.has(TensorFlag::Param)).filter_map(update).collect();
    let steps = update::steps(ctx, &updates, max_norm)?;
    extended(ctx, Some(backward), 2 * tensor_count(backward), |graph| {
        steps.iter().try_for_each(|&step| graph.expand(step, true))
    })
}

/// A graph of twins for the scheduler to place and rewire, so that the originals can serve other graphs later.
pub fn disposable(ctx: &Context, original: GraphRef) -> Result<GraphRef> {
    let (mut twins, mut made) = (TensorMap::default(), Vec::new());
    let mut twin = |tensor: TensorRef, made: &mut Vec<TensorRef>| -> Result<TensorRef> {
        if tensor.op() == Op::None && !tensor.data().is_null() {
            return Ok(tensor);
        }
        if !twins.contains_key(&tensor) {
            reserve_entries(&mut twins, 1)?;
            twins.insert(tensor, ctx.twin_of(tensor)?);
            try_push(made, twins[&tensor])?;
        }
        Ok(twins[&tensor])
    };
    let graph = GraphRef::new(ctx, tensor_count(original), false)?;
    for node in original.nodes() {
        let root = twin(node, &mut made)?;
        while let Some(new) = made.pop() {
            for index in 0..MAX_SRC {
                new.set_src(index, new.src(index).map(|source| twin(source, &mut made)).transpose()?);
            }
            new.set_view(new.view_src().map(|base| twin(base, &mut made)).transpose()?, new.view_offset());
        }
        graph.expand(root, false)?;
    }
    Ok(graph)
}
