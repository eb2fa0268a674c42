//! Our backend: a copy of one of the host's CPU backends, in which the slots that compute are ours.
//!
//! The two share their identifier and their context, so the host's own `ggml_backend_is_cpu` and setters work on ours.

use crate::abi::{Graph, GraphSlice, Object, Status, Words, copy_words};
use crate::attach;
use crate::device::Guest;
use crate::engine::{Engine, Settings};
use crate::host::slots;

#[repr(C)]
pub struct Backend {
    /// What the host sees.
    words: Words,
    guest: &'static Guest,
    original: Object,
    engine: Engine,
}

impl Backend {
    /// Takes over `original`.
    ///
    /// # Safety
    /// It is a new CPU backend of the guest's host.
    pub unsafe fn wrap(guest: &'static Guest, original: Object) -> Box<Self> {
        let layout = &guest.host.layout;
        let device = slots::backend::device(layout);
        // SAFETY: the device is followed by the context.
        let mut words = unsafe { copy_words(original, device + 2) };
        let [create, free_one, compute_one, compute] = slots::backend::computing(layout);
        words[device] = guest.device();
        words[slots::backend::FREE] = free as *const () as usize;
        words[create] = create_plan as *const () as usize;
        words[free_one] = free_plan as *const () as usize;
        words[compute_one] = compute_plan as *const () as usize;
        words[compute] = compute_graph as *const () as usize;
        Box::new(Self { words, guest, original, engine: Engine::of_backend(guest.host.core) })
    }
}

unsafe extern "C" fn free(backend: Box<Backend>) {
    // SAFETY: nothing else refers to the original.
    unsafe { (backend.guest.host.backend_free)(backend.original) }
}

unsafe extern "C" fn compute_graph(backend: *mut Backend, graph: &Graph) -> Status {
    // SAFETY: one thread uses a backend at a time, and the host passes a graph that is ready.
    unsafe {
        let (guest, original) = ((*backend).guest, (*backend).original);
        let (host, context) = (&guest.host, guest.host.cpu_context(original));
        let reference = host.selects_reference(context);
        let settings =
            Settings { threads: (*context).threads, pool: (*context).pool, abort: (*context).abort, reference };
        let on_host = |graph| attach::leaving_to_host(graph, || (host.backend_graph_compute_async)(original, graph));
        (*backend).engine.compute(guest, graph, settings, on_host)
    }
}

/// As the host's, a plan refers to the graph's nodes.
extern "C" fn create_plan(_: Object, graph: &Graph) -> Box<GraphSlice> {
    Box::new(graph.with_nodes(graph.nodes()))
}

extern "C" fn free_plan(_: Object, _: Box<GraphSlice>) {}

unsafe extern "C" fn compute_plan(backend: *mut Backend, plan: &GraphSlice) -> Status {
    // SAFETY: the slot's contract.
    unsafe { compute_graph(backend, &plan.graph) }
}
