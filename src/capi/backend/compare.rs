//! Copying a graph to another backend, and comparing backends.

use std::ffi::{c_int, c_void};

use crate::backend::{BackendPtr, BufferPtr, GraphCopy, OwnedBuffer, Required, compare_backends};
use crate::capi::args::tensor_array;
use crate::failure::{Fallback, Status, or_decline};
use crate::graph::GraphPtr;
use crate::tensor::{ConstTensorPtr, ContextPtr, TensorPtr, TensorRef};

/// A copy of a graph, and what holds it.
///
/// C: struct ggml_backend_graph_copy in ggml-backend.h
#[repr(C)]
pub struct GraphCopyParts {
    /// The data of the tensors.
    pub buffer: BufferPtr,
    /// The graph, and the tensors that own memory.
    pub ctx_allocated: ContextPtr,
    /// The views.
    pub ctx_unallocated: ContextPtr,
    pub graph: GraphPtr,
}

impl Fallback for GraphCopyParts {
    fn fallback() -> Self {
        Self { buffer: None, ctx_allocated: ContextPtr::NULL, ctx_unallocated: ContextPtr::NULL, graph: GraphPtr::NULL }
    }
}

/// Receives a node's results on two backends. Returning false ends a node-by-node comparison.
///
/// C: ggml_backend_eval_callback in ggml-backend.h
pub type CompareCallback = Option<
    unsafe extern "C-unwind" fn(node_index: c_int, t1: TensorPtr, t2: TensorPtr, user_data: *mut c_void) -> bool,
>;

/// Copies an allocated graph, with the data of its tensors, to `backend`. All members are NULL if there is no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_copy(backend: BackendPtr, graph: GraphPtr) -> GraphCopyParts {
    or_decline(|| {
        let GraphCopy { buffer, owners, views, graph } = GraphCopy::new(backend.get()?, graph.get()?)?;
        Ok(GraphCopyParts {
            buffer: Some(buffer.release()),
            ctx_allocated: ContextPtr::new(owners),
            ctx_unallocated: ContextPtr::new(views),
            graph: graph.into(),
        })
    })
}

/// Frees what `ggml_backend_graph_copy` returned.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_copy_free(copy: GraphCopyParts) {
    // SAFETY: the caller gives the copy up.
    unsafe {
        drop(copy.buffer.map(|buffer| OwnedBuffer::new(buffer)));
        copy.ctx_allocated.free();
        copy.ctx_unallocated.free();
    }
}

/// Computes an allocated graph on `backend1` and a copy of it on `backend2`, and passes the results to `callback`: those of
/// `test_nodes` at the end, or if there are none, those of each node in turn. Returns false if the graph could not be
/// copied or computed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_compare_graph_backend(
    backend1: BackendPtr,
    backend2: BackendPtr,
    graph: GraphPtr,
    callback: CompareCallback,
    user_data: *mut c_void,
    test_nodes: *const ConstTensorPtr,
    num_test_nodes: usize,
) -> bool {
    or_decline(|| {
        let callback = callback.ok_or_else(|| error!("the callback is NULL"))?;
        // SAFETY: the caller's callback accepts its data.
        let observe = |index: usize, own: TensorRef, twin: TensorRef| unsafe {
            callback(index as c_int, own.into(), twin.into(), user_data)
        };
        // SAFETY: the caller's array has this length.
        let wanted = unsafe { tensor_array(test_nodes, num_test_nodes) }?;
        Ok(compare_backends([backend1.get()?, backend2.get()?], graph.get()?, wanted, observe)? == Status::Success)
    })
}
