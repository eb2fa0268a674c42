//! Checks the layout of a host's tensors and graphs, on a small graph that the host builds.

use std::ffi::c_int;

use super::Functions;
use crate::abi::{FLAG_COMPUTE, FLAG_OUTPUT, InitParams, Object, TYPE_F32, Tensor};

/// A tensor and the 32-byte header that it has in a context.
const TENSOR_OVERHEAD: usize = size_of::<Tensor>() + 32;

/// What the host's graph showed.
pub struct Sample {
    /// A tensor of floats, whose pointers are not to be followed.
    pub leaf: Tensor,
    /// The numbers that the host's constructors gave these ops. GLU is the last op of the oldest hosts.
    pub ops: [(&'static str, c_int); 4],
    pub flags_computed_nodes: bool,
}

impl Sample {
    /// # Safety
    /// The functions are a ggml's.
    pub unsafe fn build(host: &Functions) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe {
            let overhead = (host.tensor_overhead)();
            if overhead != TENSOR_OVERHEAD {
                return Err(format!(
                    "its tensors take {overhead} bytes, not {TENSOR_OVERHEAD} (another GGML_MAX_NAME?)"
                ));
            }
            let context = (host.init)(InitParams { size: 1 << 16, memory: 0, no_alloc: false });
            let sample = Self::build_in(host, context);
            (host.free)(context);
            sample.ok_or_else(|| "its tensors or graphs have a layout that we do not know".into())
        }
    }

    /// # Safety
    /// The host's tensors have the size of ours, and `context` is an empty one of its own.
    unsafe fn build_in(host: &Functions, context: Object) -> Option<Self> {
        // SAFETY: the caller's promise. The graph's pointers are followed only once its sizes are where we expect them.
        unsafe {
            let leaf = (host.set_name)((host.new_tensor_2d)(context, TYPE_F32, 6, 4), c"leaf".as_ptr());
            let view = (host.view_1d)(context, leaf, 6, 24);
            let product = (host.mul_mat)(context, leaf, view);
            let (soft, silu) = ((host.soft_max)(context, product), (host.silu)(context, product));
            let gate = (host.swiglu_split)(context, soft, silu);
            (host.set_output)(gate);
            let graph = (host.new_graph_custom)(context, 16, false);
            (host.build_forward_expand)(graph, gate);

            let tensors_fit = ((*leaf).shape, (*leaf).strides) == ([6, 4, 1, 1], [4, 24, 96, 96])
                && (*leaf).name.starts_with(b"leaf\0")
                && ((*view).view_source, (*view).view_offset) == (leaf, 24)
                && (*view).data == (*leaf).data.wrapping_add(24)
                && [0, 1, 2].map(|index| (*product).sources[index]) == [leaf, view, std::ptr::null_mut()]
                && (*soft).params[0] == 1f32.to_bits() as i32
                && (*gate).flags & !FLAG_COMPUTE == FLAG_OUTPUT;
            let graph = &*graph;
            let graph_fits = (graph.size, graph.node_count, graph.leaf_count, graph.slots) == (16, 5, 1, 37)
                && graph.nodes() == [view, product, soft, silu, gate]
                && [product, soft, gate].map(|node| graph.use_count(node)) == [Some(2), Some(1), Some(0)];
            let ops = [("MUL_MAT", product), ("SOFT_MAX", soft), ("UNARY", silu), ("GLU", gate)];
            (tensors_fit && graph_fits).then(|| Self {
                leaf: *leaf,
                ops: ops.map(|(name, node)| (name, (*node).op)),
                flags_computed_nodes: (*gate).flags & FLAG_COMPUTE != 0,
            })
        }
    }
}
