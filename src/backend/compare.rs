//! Copies a graph to another backend, and runs the two side by side.

use super::{Backend, OwnedBuffer, TensorMap, copy_tensor, init_view, reserve_entries};
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::sys::memory::{try_collect, try_push};
use crate::tensor::{Context, MAX_SRC, Op, TensorRef};

/// A graph whose tensors, with their data, are on another backend.
pub struct GraphCopy {
    pub buffer: OwnedBuffer,
    /// Holds the graph, and the tensors that own memory.
    pub owners: Context,
    pub views: Context,
    pub graph: GraphRef,
}

impl GraphCopy {
    pub fn new(backend: Backend, original: GraphRef) -> Result<Self> {
        let (owners, views) = (Context::growing(true)?, Context::growing(true)?);
        let (mut twins, mut originals) = (TensorMap::default(), Vec::new());
        let mut pending = try_collect(original.checked()?.nodes().rev())?;
        while let Some(tensor) = pending.pop() {
            if twins.contains_key(&tensor) {
                continue;
            }
            ensure!(
                !tensor.checked()?.data().is_null() || tensor.is_empty(),
                "{tensor} has no data; allocate the graph first"
            );
            reserve_entries(&mut twins, 1)?;
            twins.insert(tensor, describe_like(if tensor.view_src().is_some() { &views } else { &owners }, tensor)?);
            try_push(&mut originals, tensor)?;
            tensor.sources().chain(tensor.view_src()).try_for_each(|next| try_push(&mut pending, next))?;
        }
        let twin = |tensor: TensorRef| twins[&tensor];
        for &tensor in &originals {
            twin(tensor).set_view(tensor.view_src().map(twin), tensor.view_offset());
            (0..MAX_SRC).for_each(|index| twin(tensor).set_src(index, tensor.src(index).map(twin)));
        }

        let (buft, tensors) = (backend.buffer_type()?, try_collect(owners.tensors())?);
        let buffer = match buft.alloc_tensors(&tensors)? {
            Some(buffer) => buffer,
            None if tensors.iter().all(|tensor| tensor.is_empty()) => buft.alloc(0)?,
            None => bail!(OutOfMemory: "failed to allocate a {buft} buffer for the copy of a graph"),
        };
        views.tensors().filter(|view| !view.base().buffer().is_null()).try_for_each(init_view)?;
        let mut with_memory = originals.iter().filter(|tensor| tensor.view_src().is_none());
        with_memory.try_for_each(|&tensor| copy_tensor(tensor, twin(tensor)))?;

        let graph = GraphRef::new(&owners, original.size().max(original.n_nodes()), false)?;
        original.nodes().try_for_each(|node| graph.push_node(twin(node)))?;
        Ok(Self { buffer, owners, views, graph })
    }
}

/// A tensor with the layout, op and name of `tensor`, but no links and no data.
fn describe_like(ctx: &Context, tensor: TensorRef) -> Result<TensorRef> {
    let twin = ctx.new_unplaced(tensor.layout())?;
    twin.copy_op_from(tensor);
    twin.set_flags(tensor.flags());
    twin.set_name(tensor.name().as_bytes());
    Ok(twin)
}

/// Computes `graph` on `first` and a copy of it on `second`, and shows `observe` the index of a node and its two results.
///
/// With `wanted` nodes, the graphs run whole and only those are shown. Without, they run node by node, until `observe`
/// returns false. Returns the first status that is not a success.
pub fn compare_backends(
    [first, second]: [Backend; 2],
    graph: GraphRef,
    wanted: &[TensorRef],
    mut observe: impl FnMut(usize, TensorRef, TensorRef) -> bool,
) -> Result<Status> {
    let copy = GraphCopy::new(second, graph)?;
    let compute_both = |own: GraphRef, twin: GraphRef| match first.compute(own)? {
        Status::Success => second.compute(twin),
        failure => Ok(failure),
    };
    let pairs = graph.nodes().zip(copy.graph.nodes()).enumerate();
    if wanted.is_empty() {
        for (index, (own, twin)) in pairs {
            let status =
                compute_both(graph.slice(index..index + 1).handle(), copy.graph.slice(index..index + 1).handle())?;
            let is_view = own.op().is_empty() && own.op() != Op::None;
            if status != Status::Success || !(is_view || observe(index, own, twin)) {
                return Ok(status);
            }
        }
        return Ok(Status::Success);
    }
    let mut wanted = try_collect(wanted.iter().copied())?;
    wanted.sort_unstable();
    let shown = try_collect(pairs.filter(|(_, (own, _))| wanted.binary_search(own).is_ok()))?;
    ensure!(!shown.is_empty(), "none of the {} tensors to compare is a node of the graph", wanted.len());
    let status = compute_both(graph, copy.graph)?;
    if status == Status::Success {
        shown.into_iter().for_each(|(index, (own, twin))| _ = observe(index, own, twin));
    }
    Ok(status)
}
