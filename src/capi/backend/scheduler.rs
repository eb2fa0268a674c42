//! The scheduler.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::rc::Rc;

use crate::backend::{Backend, BackendPtr, BufferTypePtr, Required};
use crate::capi::args::{array, required_items};
use crate::error::Result;
use crate::failure::{Fallback, Status, or_abort, or_decline};
use crate::graph::{GraphPtr, GraphRef};
use crate::sched::{Options, Scheduler};
use crate::tensor::{ConstTensorPtr, TensorPtr, TensorRef};

/// Null, or a live scheduler.
///
/// C: ggml_backend_sched_t
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SchedulerPtr(Option<NonNull<Scheduler>>);

impl SchedulerPtr {
    pub const NULL: Self = Self(None);

    pub(crate) fn get(&self) -> Result<&Scheduler> {
        // SAFETY: the type's invariant.
        self.0.map(|scheduler| unsafe { scheduler.as_ref() }).ok_or_else(|| error!("the scheduler is NULL"))
    }
}

impl Fallback for SchedulerPtr {
    fn fallback() -> Self {
        Self::NULL
    }
}

/// Observes a computation. With `ask`, return whether you want to see node `t`. Without, `t` and its sources hold their
/// results; return false to end the computation.
///
/// C: ggml_backend_sched_eval_callback in ggml-backend.h
pub type SchedEvalCallback =
    Option<unsafe extern "C-unwind" fn(t: TensorPtr, ask: bool, user_data: *mut c_void) -> bool>;

/// May copy the host weight `src` to `dst` on `backend`, or only the part that the split's `graph` needs; the split's other
/// inputs are already there. Return false to have the whole weight copied.
///
/// C: ggml_backend_sched_copy_callback in ggml-backend.h
pub type SchedCopyCallback = Option<
    unsafe extern "C-unwind" fn(
        backend: BackendPtr,
        src: ConstTensorPtr,
        dst: TensorPtr,
        graph: GraphPtr,
        user_data: *mut c_void,
    ) -> bool,
>;

/// Hears that the reservation of a scheduler with several backends does not suit `graph`, which stalls them all. The flags
/// say how the graph differs from the one before.
///
/// C: ggml_backend_sched_realloc_callback in ggml-backend.h
pub type SchedReallocCallback = Option<
    unsafe extern "C-unwind" fn(
        sched: SchedulerPtr,
        graph: GraphPtr,
        backend_ids_changed: bool,
        graph_size_changed: bool,
        user_data: *mut c_void,
    ),
>;

/// A scheduler, which allocates graphs and runs them on up to 16 backends. List them by priority, with a CPU last.
///
/// `bufts` gives the type of each one's compute buffer; NULL selects the defaults. `graph_size` is ignored: a scheduler
/// grows with its graphs. With `parallel`, up to four graphs can be in flight. With `op_offload`, a device may take over
/// large ops whose weights are in host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_new(
    backends: *mut BackendPtr,
    bufts: *mut BufferTypePtr,
    n_backends: c_int,
    graph_size: usize,
    parallel: bool,
    op_offload: bool,
) -> SchedulerPtr {
    let _ = graph_size;
    // SAFETY: the caller's arrays have this length.
    or_abort(|| unsafe {
        let backends = required_items(array(backends, n_backends, "array of backends")?)?;
        let bufts = (!bufts.is_null())
            .then(|| required_items(array(bufts, n_backends, "array of buffer types")?))
            .transpose()?;
        let scheduler =
            Scheduler::new(&backends, bufts.as_deref(), Options { pipeline: parallel, offload: op_offload })?;
        Ok(SchedulerPtr(Some(Box::leak(Box::new(scheduler)).into())))
    })
}

/// Frees a scheduler and its compute buffers, but not its backends. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_free(sched: SchedulerPtr) {
    // SAFETY: the caller gives the scheduler up.
    drop(sched.0.map(|scheduler| unsafe { Box::from_raw(scheduler.as_ptr()) }));
}

/// Stores in `sizes` the bytes that `ggml_backend_sched_reserve` would need for each backend, without allocating.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_reserve_size(
    sched: SchedulerPtr,
    measure_graph: GraphPtr,
    sizes: *mut usize,
) {
    or_abort(|| {
        ensure!(!sizes.is_null(), "the array for the sizes is NULL");
        // SAFETY: the caller's array has an item for each backend.
        sched
            .get()?
            .measure(measure_graph.get()?)
            .map(|measured| unsafe { sizes.copy_from(measured.as_ptr(), measured.len()) })
    })
}

/// Makes the compute buffers large enough for your largest graph, which is left as it is, and resets the scheduler.
/// Returns false if there is no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_reserve(sched: SchedulerPtr, measure_graph: GraphPtr) -> bool {
    or_decline(|| sched.get()?.reserve(measure_graph.get()?).map(|()| true))
}

/// How many backends the scheduler has.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_n_backends(sched: SchedulerPtr) -> c_int {
    or_abort(|| Ok(sched.get()?.backend_count() as c_int))
}

/// The scheduler's backend at index `i`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_backend(sched: SchedulerPtr, i: c_int) -> BackendPtr {
    or_abort(|| sched.get()?.backend(i).map(Some))
}

/// How many runs of nodes on one backend the last graph was cut into.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_n_splits(sched: SchedulerPtr) -> c_int {
    or_abort(|| Ok(sched.get()?.split_count()? as c_int))
}

/// How many copies of the inputs the scheduler keeps: 4 if it is parallel, or else 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_n_copies(sched: SchedulerPtr) -> c_int {
    or_abort(|| Ok(sched.get()?.stage_count() as c_int))
}

/// The type of the backend's compute buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_buffer_type(
    sched: SchedulerPtr,
    backend: BackendPtr,
) -> BufferTypePtr {
    or_abort(|| sched.get()?.buffer_type(backend.get()?).map(Some))
}

/// The size of the backend's compute buffer; 0 if it shares that of an earlier backend.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_buffer_size(sched: SchedulerPtr, backend: BackendPtr) -> usize {
    or_abort(|| sched.get()?.buffer_size(backend.get()?))
}

/// Chooses the backend of a tensor, until the next reset.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_tensor_backend(
    sched: SchedulerPtr,
    node: TensorPtr,
    backend: BackendPtr,
) {
    or_abort(|| sched.get()?.set_tensor_backend(node.get()?, backend.get()?))
}

/// The backend that a tensor was given, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_get_tensor_backend(
    sched: SchedulerPtr,
    node: TensorPtr,
) -> BackendPtr {
    or_abort(|| sched.get()?.tensor_backend(node.get()?))
}

/// Chooses the backends of a graph's tensors without allocating them. A source that its node's backend cannot reach is
/// replaced by a copy, named `backend#source#n`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_split_graph(sched: SchedulerPtr, graph: GraphPtr) {
    or_abort(|| sched.get()?.split(graph.get()?))
}

/// Splits and allocates a graph, so that its inputs can be set. Returns false if there is no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_alloc_graph(sched: SchedulerPtr, graph: GraphPtr) -> bool {
    or_decline(|| sched.get()?.allocate(graph.get()?).map(|()| true))
}

/// Computes a graph, allocating it first if that has not been done, and waits for the result. The same graph can be
/// computed again; reset the scheduler before another.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute(sched: SchedulerPtr, graph: GraphPtr) -> Status {
    or_abort(|| {
        let (sched, graph) = (sched.get()?, graph.get()?.checked()?);
        let status = if or_decline(|| sched.ensure_allocated(graph).map(|()| true)) {
            sched.run()
        } else {
            Ok(Status::AllocFailed)
        };
        sched.synchronize();
        status
    })
}

/// Queues `ggml_backend_sched_graph_compute`. The results are there once the scheduler is synchronized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute_async(sched: SchedulerPtr, graph: GraphPtr) -> Status {
    or_abort(|| {
        let (sched, graph) = (sched.get()?, graph.get()?.checked()?);
        if or_decline(|| sched.ensure_allocated(graph).map(|()| true)) { sched.run() } else { Ok(Status::AllocFailed) }
    })
}

/// Waits for all of the scheduler's backends.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_synchronize(sched: SchedulerPtr) {
    or_abort(|| sched.get().map(Scheduler::synchronize))
}

/// Forgets the allocated graph and all choices of backends. That graph's tensors lose their data to the next graph, so
/// build a new one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_reset(sched: SchedulerPtr) {
    or_abort(|| sched.get()?.reset())
}

/// Sets the function that observes nodes as they are computed. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_eval_callback(
    sched: SchedulerPtr,
    callback: SchedEvalCallback,
    user_data: *mut c_void,
) {
    // SAFETY: the caller's callback accepts its data.
    let observe =
        callback.map(|callback| move |node: TensorRef, ask: bool| unsafe { callback(node.into(), ask, user_data) });
    or_abort(|| sched.get().map(|sched| sched.change_callbacks(|all| all.observe = observe.map(|f| Rc::new(f) as _))))
}

/// Sets the function that may take over the copying of host weights to a device. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_copy_callback(
    sched: SchedulerPtr,
    callback: SchedCopyCallback,
    user_data: *mut c_void,
) {
    let upload = callback.map(|callback| {
        // SAFETY: the caller's callback accepts its data.
        move |backend: Backend, source: TensorRef, target: TensorRef, graph: GraphRef| unsafe {
            callback(Some(backend), source.into(), target.into(), graph.into(), user_data)
        }
    });
    or_abort(|| sched.get().map(|sched| sched.change_callbacks(|all| all.upload = upload.map(|f| Rc::new(f) as _))))
}

/// Sets the function that hears of each new reservation. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_set_realloc_callback(
    sched: SchedulerPtr,
    callback: SchedReallocCallback,
    user_data: *mut c_void,
) {
    let note = callback.map(|callback| {
        // SAFETY: the caller's callback accepts its data.
        move |graph: GraphRef, moved: bool, resized: bool| unsafe {
            callback(sched, graph.into(), moved, resized, user_data)
        }
    });
    or_abort(|| sched.get().map(|sched| sched.change_callbacks(|all| all.reallocation = note.map(|f| Rc::new(f) as _))))
}
