//! Backends and events.

use std::ffi::c_char;
use std::ptr::null_mut;

use crate::backend::{
    Backend, BackendGuidPtr, BackendPtr, BufferPtr, BufferTypePtr, DevicePtr, EventPtr, GraphPlanPtr, OwnedEvent,
    Required,
};
use crate::failure::{Status, or_abort, or_decline};
use crate::graph::GraphPtr;
use crate::tensor::ConstTensorPtr;

/// Computes a graph whose tensors are all in memory that the backend can use, and waits for the result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_compute(backend: BackendPtr, cgraph: GraphPtr) -> Status {
    or_abort(|| backend.get()?.compute(cgraph.get()?.checked()?))
}

/// Queues `ggml_backend_graph_compute`. The results are there once the backend is synchronized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_compute_async(backend: BackendPtr, cgraph: GraphPtr) -> Status {
    or_abort(|| backend.get()?.compute_async(cgraph.get()?.checked()?))
}

/// Waits until all work that is queued on the backend is done.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_synchronize(backend: BackendPtr) {
    or_abort(|| backend.get().map(Backend::synchronize))
}

/// Frees a backend. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_free(backend: BackendPtr) {
    // SAFETY: the caller gives the backend up.
    backend.into_iter().for_each(|backend| unsafe { backend.free() });
}

/// The backend's name; "NULL" for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_name(backend: BackendPtr) -> *const c_char {
    backend.map_or(c"NULL", Backend::name).as_ptr()
}

/// The identifier of the backend's implementation; NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_guid(backend: BackendPtr) -> BackendGuidPtr {
    backend.map_or(null_mut(), Backend::guid)
}

/// The memory that the backend's device prefers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_get_default_buffer_type(backend: BackendPtr) -> BufferTypePtr {
    or_abort(|| backend.get()?.buffer_type().map(Some))
}

/// `ggml_backend_buft_alloc_buffer` of the backend's default buffer type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_alloc_buffer(backend: BackendPtr, size: usize) -> BufferPtr {
    or_decline(|| Ok(Some(backend.get()?.buffer_type()?.alloc(size)?.release())))
}

/// `ggml_backend_buft_get_alignment` of the backend's default buffer type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_get_alignment(backend: BackendPtr) -> usize {
    or_abort(|| Ok(backend.get()?.buffer_type()?.alignment()))
}

/// `ggml_backend_buft_get_max_size` of the backend's default buffer type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_get_max_size(backend: BackendPtr) -> usize {
    or_abort(|| Ok(backend.get()?.buffer_type()?.max_size()))
}

/// Prepares `cgraph` to be computed several times. Not every backend has plans. The graph must outlive the plan.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_plan_create(backend: BackendPtr, cgraph: GraphPtr) -> GraphPlanPtr {
    or_abort(|| backend.get()?.create_plan(cgraph.get()?.checked()?))
}

/// Frees a plan of `backend`. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_plan_free(backend: BackendPtr, plan: GraphPlanPtr) {
    // SAFETY: the caller gives the plan up.
    or_abort(|| unsafe { backend.get()?.free_plan(plan) })
}

/// Computes the graph of a plan of `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_plan_compute(backend: BackendPtr, plan: GraphPlanPtr) -> Status {
    // SAFETY: the caller's plan is live.
    or_abort(|| unsafe { backend.get()?.compute_plan(plan) })
}

/// `ggml_backend_dev_supports_op` of the backend's device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_supports_op(backend: BackendPtr, op: ConstTensorPtr) -> bool {
    or_abort(|| Ok(backend.get()?.device()?.supports_op(op.get()?)))
}

/// `ggml_backend_dev_supports_buft` of the backend's device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_supports_buft(backend: BackendPtr, buft: BufferTypePtr) -> bool {
    or_abort(|| Ok(backend.get()?.device()?.supports_buffer_type(buft.get()?)))
}

/// `ggml_backend_dev_offload_op` of the backend's device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_offload_op(backend: BackendPtr, op: ConstTensorPtr) -> bool {
    or_abort(|| Ok(backend.get()?.device()?.wants_offload(op.get()?)))
}

/// The device that the backend runs on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_get_device(backend: BackendPtr) -> DevicePtr {
    or_abort(|| Ok(backend.get()?.device_ptr()))
}

/// A new event, or NULL if `device` is NULL or has no events.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_new(device: DevicePtr) -> EventPtr {
    device.and_then(OwnedEvent::new).map(OwnedEvent::release)
}

/// Frees an event. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_free(event: EventPtr) {
    // SAFETY: the caller gives the event up.
    event.into_iter().for_each(|event| unsafe { event.free() });
}

/// Makes `event` stand for the work that is now queued on `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_record(event: EventPtr, backend: BackendPtr) {
    or_abort(|| backend.get()?.record(event.get()?))
}

/// Blocks the calling thread until the work that `event` stands for is done.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_synchronize(event: EventPtr) {
    or_abort(|| event.get()?.synchronize())
}

/// Makes later work on `backend` wait for the work that `event` stands for.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_event_wait(backend: BackendPtr, event: EventPtr) {
    or_abort(|| backend.get()?.wait_for(event.get()?))
}
