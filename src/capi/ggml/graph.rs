//! Making, filling and searching graphs.

use std::ffi::{c_char, c_int};

use crate::capi::args::{array, string};
use crate::failure::or_abort;
use crate::graph::{ConstGraphPtr, DEFAULT_SIZE, Graph, GraphPtr, GraphRef};
use crate::tensor::{ConstTensorPtr, ContextPtr, TensorPtr};

/// Makes an empty graph for `GGML_DEFAULT_GRAPH_SIZE` nodes, without gradients.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_graph(ctx: ContextPtr) -> GraphPtr {
    or_abort(|| Ok(GraphRef::new(ctx.get()?, DEFAULT_SIZE, false)?.into()))
}

/// Makes an empty graph for `size` nodes and as many leafs. A backward pass needs `grads`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_graph_custom(ctx: ContextPtr, size: usize, grads: bool) -> GraphPtr {
    or_abort(|| Ok(GraphRef::new(ctx.get()?, size, grads)?.into()))
}

/// Bytes that `ggml_new_graph` takes from its context.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_graph_overhead() -> usize {
    or_abort(|| Graph::overhead(DEFAULT_SIZE, false))
}

/// Bytes that `ggml_new_graph_custom` takes from its context.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_graph_overhead_custom(size: usize, grads: bool) -> usize {
    or_abort(|| Graph::overhead(size, grads))
}

/// Appends `tensor` and whatever it depends on, sources first, and has all of them computed. Tensors without a name get
/// one. If this fails in recoverable mode, the graph refuses to compute until it is cleared.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_build_forward_expand(cgraph: GraphPtr, tensor: TensorPtr) {
    or_abort(|| cgraph.get()?.edit(|graph| graph.expand(tensor.get()?, true)))
}

/// Fixes the place of `tensor` and its sources in the graph, without asking for them to be computed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_build_forward_order(cgraph: GraphPtr, tensor: TensorPtr) {
    or_abort(|| cgraph.get()?.edit(|graph| graph.expand(tensor.get()?, false)))
}

/// Appends all of `tensors`, but has only `tensors[idx]` computed, and returns it. The graph then has the same nodes
/// whichever branch is chosen, so its allocation can be kept.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_build_forward_select(
    cgraph: GraphPtr,
    tensors: *mut TensorPtr,
    n_tensors: c_int,
    idx: c_int,
) -> TensorPtr {
    // SAFETY: the array holds `n_tensors` pointers.
    let branches = unsafe { array(tensors, n_tensors, "array of tensors") };
    or_abort(|| Ok(cgraph.get()?.edit(|graph| graph.expand_one_of(branches?, idx))?.into()))
}

/// Appends one node, without its sources and without changing its flags.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_add_node(cgraph: GraphPtr, tensor: TensorPtr) {
    or_abort(|| cgraph.get()?.edit(|graph| graph.add_node(tensor.get()?)))
}

/// Makes a graph in `ctx` that lists the same tensors, with room for gradients if `cgraph` has it or `force_grads` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_dup(ctx: ContextPtr, cgraph: GraphPtr, force_grads: bool) -> GraphPtr {
    or_abort(|| Ok(cgraph.get()?.duplicate(ctx.get()?, force_grads)?.into()))
}

/// Makes `dst` list the tensors and gradients of `src`. It must have room for them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_cpy(src: GraphPtr, dst: GraphPtr) {
    or_abort(|| dst.get()?.edit(|dst| src.get()?.copy_to(dst)))
}

/// Removes all nodes and leafs.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_clear(cgraph: GraphPtr) {
    or_abort(|| cgraph.get().map(GraphRef::clear))
}

/// How many nodes the graph has room for.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_size(cgraph: GraphPtr) -> c_int {
    or_abort(|| Ok(cgraph.get()?.size() as c_int))
}

/// Node `i`. A negative index counts from the end, so -1 is the last.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_node(cgraph: GraphPtr, i: c_int) -> TensorPtr {
    or_abort(|| Ok(cgraph.get()?.node_from_either_end(i)?.into()))
}

/// The graph's own array of nodes, in the order of computation.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_nodes(cgraph: GraphPtr) -> *mut TensorPtr {
    or_abort(|| Ok(cgraph.get()?.nodes_ptr()))
}

/// How many nodes the graph has.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_n_nodes(cgraph: GraphPtr) -> c_int {
    or_abort(|| Ok(cgraph.get()?.n_nodes() as c_int))
}

/// The first leaf with this name, or else the first such node, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_get_tensor(cgraph: ConstGraphPtr, name: *const c_char) -> TensorPtr {
    // SAFETY: the name is a string.
    or_abort(|| Ok(cgraph.get()?.find_named(unsafe { string(name, "name")? }.to_bytes()))).into()
}

/// The tensor that computes the gradient of `node`, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_get_grad(cgraph: ConstGraphPtr, node: ConstTensorPtr) -> TensorPtr {
    or_abort(|| cgraph.get().map(|graph| graph.grad(node.unchecked()?))).into()
}

/// The tensor in which the gradient of `node` adds up from one computation to the next, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_get_grad_acc(cgraph: ConstGraphPtr, node: ConstTensorPtr) -> TensorPtr {
    or_abort(|| cgraph.get().map(|graph| graph.grad_acc(node.unchecked()?))).into()
}
