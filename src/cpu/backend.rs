//! The CPU as a backend: settings, and slots that pass them to [`compute`].

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::execute::compute_keeping;
use super::planner::KeptPlans;
use super::{AbortCallback, Settings, compute, device};
use crate::backend::vtable::{BackendObject, BackendSlots};
use crate::backend::{Backend, GraphPlanPtr};
use crate::error::Result;
use crate::failure::{RawStatus, Status, or_abort};
use crate::graph::{Graph, GraphRef};
use crate::kernel::scratch::{self, Reserve};
use crate::kernel::team::{DEFAULT_THREADS, Pool, PoolPtr};

/// The identifier of ggml's CPU backend.
static GUID: [u8; 16] =
    [0xaa, 0x67, 0xc7, 0x43, 0x96, 0xe6, 0xa3, 0x8a, 0xe3, 0xaf, 0xea, 0x92, 0x36, 0xbc, 0xfc, 0x89];

#[derive(Clone, Copy)]
struct Options {
    threads: i32,
    pool: PoolPtr,
    reference: bool,
    abort: (AbortCallback, *mut c_void),
}

/// A backend's context.
struct State {
    options: Cell<Options>,
    /// That of the options.
    retained_pool: Cell<Option<Arc<Pool>>>,
    /// What one graph leaves for the next.
    kept: Mutex<(Reserve, KeptPlans)>,
}

/// A backend that is known to be the CPU's.
#[derive(Clone, Copy)]
pub struct CpuBackend(Backend);

impl CpuBackend {
    /// A new backend, which the caller frees.
    pub fn create() -> Self {
        let iface = BackendSlots {
            get_name: Some(get_name),
            free: Some(free),
            graph_plan_create: Some(graph_plan_create),
            graph_plan_free: Some(graph_plan_free),
            graph_plan_compute: Some(graph_plan_compute),
            graph_compute: Some(graph_compute),
            ..Default::default()
        };
        let options = Options {
            threads: DEFAULT_THREADS as i32,
            pool: PoolPtr::default(),
            reference: false,
            abort: (None, null_mut()),
        };
        let state = State { options: Cell::new(options), retained_pool: Cell::new(None), kept: Mutex::default() };
        let (guid, context) = ((&raw const GUID).cast_mut(), Box::into_raw(Box::new(state)).cast());
        // SAFETY: the context is what the slots expect.
        Self(unsafe { Backend::new(BackendObject { guid, iface, device: Some(device()), context }) })
    }

    /// The device is compared too, since a plugin may hold another library's CPU backend, with the same identifier.
    pub fn of(backend: Backend) -> Result<Self> {
        ensure!(backend.is(&GUID) && backend.device_ptr() == Some(device()), "the backend {backend} is not the CPU's");
        Ok(Self(backend))
    }

    pub fn backend(self) -> Backend {
        self.0
    }

    fn state(&self) -> &State {
        // SAFETY: `create` made the context.
        unsafe { &*self.0.context().cast() }
    }

    fn options(&self) -> &Cell<Options> {
        &self.state().options
    }

    fn compute(self, graph: GraphRef, options: Options) -> Result<Status> {
        let Options { threads, pool, reference, abort: (callback, data) } = options;
        // SAFETY: promised to `set_abort_callback`.
        let poll = callback.map(|callback| move || unsafe { callback(data) });
        let should_abort = poll.as_ref().map(|poll| poll as _);
        let settings = Settings { threads, pool, reference, should_abort, is_interrupted: None };
        match self.state().kept.try_lock().as_deref_mut() {
            Ok((reserve, plans)) => reserve.lend(|| compute_keeping(graph, settings, plans)),
            // Another graph is running on this backend.
            Err(_) => compute(graph, settings),
        }
    }

    pub fn set_threads(self, threads: i32) {
        self.options().update(|options| Options { threads, ..options });
    }

    /// Pauses the pool that this one replaces.
    pub fn set_pool(self, pool: PoolPtr) {
        let old = self.options().get().pool;
        if old != pool {
            old.pause();
            self.state().retained_pool.set(pool.retain());
        }
        self.options().update(|options| Options { pool, ..options });
    }

    pub fn set_reference(self, reference: bool) {
        self.options().update(|options| Options { reference, ..options });
    }

    /// # Safety
    /// `callback` accepts `data` until it is replaced.
    pub unsafe fn set_abort_callback(self, callback: AbortCallback, data: *mut c_void) {
        self.options().update(|options| Options { abort: (callback, data), ..options });
    }
}

/// A graph's nodes, and the options at the time of planning.
struct StoredPlan(Graph, Options);

extern "C-unwind" fn get_name(_: Backend) -> *const c_char {
    c"CPU".as_ptr()
}

unsafe extern "C-unwind" fn free(backend: Backend) {
    // SAFETY: `create` made both, and a backend is freed once.
    unsafe {
        drop(Box::from_raw(backend.context().cast::<State>()));
        backend.deallocate();
    }
    scratch::trim(0);
}

unsafe extern "C-unwind" fn graph_compute(backend: Backend, graph: GraphRef) -> RawStatus {
    or_abort(|| CpuBackend(backend).compute(graph, CpuBackend(backend).options().get())).into()
}

unsafe extern "C-unwind" fn graph_plan_create(backend: Backend, graph: GraphRef) -> GraphPlanPtr {
    Box::into_raw(Box::new(StoredPlan(graph.snapshot(), CpuBackend(backend).options().get()))).cast()
}

unsafe extern "C-unwind" fn graph_plan_free(_: Backend, plan: GraphPlanPtr) {
    // SAFETY: `graph_plan_create` made it, and a plan is freed once.
    drop(unsafe { Box::from_raw(plan.cast::<StoredPlan>()) });
}

unsafe extern "C-unwind" fn graph_plan_compute(backend: Backend, plan: GraphPlanPtr) -> RawStatus {
    // SAFETY: `graph_plan_create` made it, and one thread uses a backend at a time.
    let StoredPlan(graph, options) = unsafe { &mut *plan.cast() };
    or_abort(|| CpuBackend(backend).compute(graph.handle(), *options)).into()
}
