//! Memory for the nodes of graphs.

use std::ffi::c_int;

use crate::alloc::{BufferIndices, GraphAllocator};
use crate::backend::{BufferTypePtr, Required};
use crate::capi::args::{array, object, required_items};
use crate::error::Result;
use crate::failure::{or_abort, or_decline};
use crate::graph::{GraphPtr, GraphRef};

/// C: ggml_gallocr_t
pub type GraphAllocatorPtr = *mut GraphAllocator;

/// An allocator for the tensors of graphs, in memory of one type.
///
/// It reuses a tensor's memory once the last node that reads it has run. Mark with `ggml_set_input` what you fill before
/// computing, and with `ggml_set_output` what you read afterwards or want to keep for the next computation.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_new(buft: BufferTypePtr) -> GraphAllocatorPtr {
    or_abort(|| Ok(Box::into_raw(Box::new(GraphAllocator::new(&[buft.get()?])?))))
}

/// Gives memory to the tensors of `graph` that have none, taking it from those of the previous graph.
///
/// With one buffer type, the buffer grows as needed, and false means that there is no memory. With several, false means
/// that the graph needs a new `ggml_gallocr_reserve_n`. Tensors that it has placed before stay where they are; the call
/// fails if two of them share memory and `graph` needs both at once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_alloc_graph(galloc: GraphAllocatorPtr, graph: GraphPtr) -> bool {
    // SAFETY: the caller's allocator is live.
    or_decline(|| unsafe { object(galloc, "allocator") }?.allocate(graph.get()?))
}

/// Frees an allocator, and with it the data of the tensors that it placed. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_free(galloc: GraphAllocatorPtr) {
    // SAFETY: the caller gives the allocator up.
    drop((!galloc.is_null()).then(|| unsafe { Box::from_raw(galloc) }));
}

/// Makes the buffers large enough for `graph`, which is left as it is. Pass your largest graph, and smaller ones of the
/// same form will need no new memory. Returns false if there is no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_reserve(galloc: GraphAllocatorPtr, graph: GraphPtr) -> bool {
    // SAFETY: the caller's allocator is live.
    or_decline(|| unsafe { object(galloc, "allocator") }?.reserve(graph.get()?, (None, None)).map(|()| true))
}

/// The bytes that the allocator holds of the buffer type at `buffer_id`; 0 if that type also has an earlier index.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_get_buffer_size(galloc: GraphAllocatorPtr, buffer_id: c_int) -> usize {
    // SAFETY: the caller's allocator is live.
    or_abort(|| unsafe { object(galloc, "allocator") }?.buffer_size(buffer_id))
}

/// `ggml_gallocr_new` for `n_bufs` types of memory. `ggml_gallocr_reserve_n` says which tensor goes in which.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_new_n(bufts: *mut BufferTypePtr, n_bufs: c_int) -> GraphAllocatorPtr {
    or_abort(|| {
        // SAFETY: the caller's array has this length.
        let types = required_items(unsafe { array(bufts, n_bufs, "array of buffer types") }?)?;
        Ok(Box::into_raw(Box::new(GraphAllocator::new(&types)?)))
    })
}

/// `ggml_gallocr_reserve` with the index of the buffer type of each node and each leaf. A NULL array means 0 for all.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_reserve_n(
    galloc: GraphAllocatorPtr,
    graph: GraphPtr,
    node_buffer_ids: *const c_int,
    leaf_buffer_ids: *const c_int,
) -> bool {
    // SAFETY: the caller's allocator is live, and its arrays have an item for each node and leaf.
    or_decline(|| unsafe {
        let graph = graph.get()?;
        object(galloc, "allocator")?.reserve(graph, indices(graph, node_buffer_ids, leaf_buffer_ids)?).map(|()| true)
    })
}

/// Stores in `sizes` the bytes of each type that `ggml_gallocr_reserve_n` would need, without allocating. A type that is
/// listed twice is counted at its first index.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gallocr_reserve_n_size(
    galloc: GraphAllocatorPtr,
    graph: GraphPtr,
    node_buffer_ids: *const c_int,
    leaf_buffer_ids: *const c_int,
    sizes: *mut usize,
) {
    // SAFETY: the caller's allocator is live, and its arrays have an item for each node, leaf and buffer type.
    or_abort(|| unsafe {
        ensure!(!sizes.is_null(), "the array for the sizes is NULL");
        let graph = graph.get()?;
        let measured =
            object(galloc, "allocator")?.measure(graph, indices(graph, node_buffer_ids, leaf_buffer_ids)?)?;
        sizes.copy_from(measured.as_ptr(), measured.len());
        Ok(())
    })
}

/// # Safety
/// Each array is null or has an item for each node, or each leaf, of `graph`.
unsafe fn indices<'a>(graph: GraphRef, nodes: *const c_int, leafs: *const c_int) -> Result<BufferIndices<'a>> {
    let optional = |ids: *const c_int, len: usize| {
        // SAFETY: the caller's promise.
        (!ids.is_null()).then(|| unsafe { array(ids, len, "array of buffer ids") }).transpose()
    };
    Ok((optional(nodes, graph.n_nodes())?, optional(leafs, graph.n_leafs())?))
}
