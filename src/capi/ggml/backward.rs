//! Gradients.

use crate::autodiff;
use crate::capi::args::array;
use crate::failure::or_abort;
use crate::graph::GraphPtr;
use crate::opt::set_initial;
use crate::tensor::{ContextPtr, TensorPtr};

/// Appends the nodes that compute the gradient of the graph's losses for its parameters; `ggml_graph_get_grad` finds
/// them. Gradients are F32. The graph needs room for gradients, and `ggml_graph_reset` before it is first computed.
///
/// `grad_accs` is NULL, or has for each node NULL or a tensor to which every computation adds that node's gradient.
/// An op without a gradient is refused by name. Gradients pass through writes into a cache, and where an in-place op
/// would destroy a value that they need, a copy is put among the forward nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_build_backward_expand(
    ctx: ContextPtr,
    cgraph: GraphPtr,
    grad_accs: *mut TensorPtr,
) {
    or_abort(|| {
        cgraph.get()?.edit(|graph| {
            let count = if grad_accs.is_null() { 0 } else { graph.n_nodes() };
            // SAFETY: the array has an item for each node.
            let accumulators = unsafe { array(grad_accs, count, "array of accumulators") }?;
            let accumulator = |node: usize| accumulators.get(node).map_or(Ok(None), |sum| sum.optional());
            autodiff::build_backward(ctx.get()?, graph, accumulator)
        })
    })
}

/// Sets the gradient of each loss to 1, and the other accumulators and the moments of AdamW steps to 0. They must have
/// been allocated. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_reset(cgraph: GraphPtr) {
    or_abort(|| cgraph.optional().map_or(Ok(()), |graph| autodiff::reset(graph, set_initial)))
}
