//! The host's functions that we stand in for when we are preloaded.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::{FAILED, Graph, Object, Plan, Status};
use crate::attach::{LEFT_TO_HOST, decide, registration_for};
use crate::device::Guest;
use crate::engine::{Engine, Settings};
use crate::report;
use crate::sys::{self, Library};

type GraphCompute = unsafe extern "C" fn(*mut Graph, *mut Plan) -> Status;

/// A place that has called `ggml_graph_compute`, the function that it meant, and the guest for that.
type Caller = (usize, GraphCompute, Option<&'static Guest>);

/// Neither a host nor the loader is called while this is held.
fn callers() -> MutexGuard<'static, Vec<Caller>> {
    static CALLERS: Mutex<Vec<Caller>> = Mutex::new(Vec::new());
    CALLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// For calls of `ggml_graph_compute`, which have no backend to keep one in.
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

/// Jumps to `$body` with the return address as one more argument. A process can hold several hosts, and the caller's
/// address tells which one is meant.
macro_rules! with_caller {
    ($body:path, $x86_64:literal, $aarch64:literal) => {{
        #[cfg(target_arch = "x86_64")]
        macro_rules! code {
            () => { concat!("mov ", $x86_64, ", [rsp]\njmp {}") };
        }
        #[cfg(target_arch = "aarch64")]
        macro_rules! code {
            () => { concat!("mov ", $aarch64, ", x30\nb {}") };
        }
        std::arch::naked_asm!(code!(), sym $body)
    }};
}

/// Stands in for the host's function.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_cpu_reg() -> Object {
    with_caller!(cpu_registration, "rdi", "x0")
}

/// Serves programs that call the host's CPU library without going through the registry.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_graph_compute(graph: *mut Graph, plan: *mut Plan) -> Status {
    with_caller!(graph_compute, "rdx", "x2")
}

/// The body of our `ggml_backend_cpu_reg`.
extern "C" fn cpu_registration(caller: usize) -> Object {
    sys::displaced(c"ggml_backend_cpu_reg", caller).and_then(Library::containing).map_or(0, registration_for)
}

fn graph_compute_for(caller: usize) -> Option<(GraphCompute, Option<&'static Guest>)> {
    if let Some(&(_, function, guest)) = callers().iter().find(|&&(known, ..)| known == caller) {
        return Some((function, guest));
    }
    let address = sys::displaced(c"ggml_graph_compute", caller)?;
    // Both addresses must keep their meaning.
    [caller, address].into_iter().filter_map(Library::containing).for_each(Library::keep);
    let guest = Library::containing(address).and_then(decide).and_then(|decision| decision.guest);
    // SAFETY: the function has always had this signature.
    let function = unsafe { std::mem::transmute::<usize, GraphCompute>(address) };
    callers().push((caller, function, guest));
    Some((function, guest))
}

/// The body of our `ggml_graph_compute`.
///
/// # Safety
/// The arguments are fit for the host's function.
unsafe extern "C" fn graph_compute(graph: *mut Graph, plan: *mut Plan, caller: usize) -> Status {
    let Some((on_host, guest)) = graph_compute_for(caller) else {
        return report::failure("ggml_graph_compute was called, but no ggml is loaded", FAILED);
    };
    let guest = guest.filter(|_| graph.addr() != LEFT_TO_HOST.get() && !graph.is_null() && !plan.is_null());
    // SAFETY: the caller's promise. A plan for a graph serves for any part of it.
    unsafe {
        let Some(guest) = guest else { return on_host(graph, plan) };
        let reference = guest.host.selects_reference(plan);
        let settings = Settings { threads: (*plan).threads, pool: (*plan).pool, abort: (*plan).abort, reference };
        // It is taken out because a custom op may compute a graph of its own.
        let engine = ENGINE.try_with(RefCell::take).ok().flatten();
        let mut engine = engine.unwrap_or_else(|| Engine::new(guest.host.core));
        let status = engine.compute(guest, &*graph, settings, |part| on_host(part, plan));
        // At exit the thread may have no place for it any more.
        let _ = ENGINE.try_with(|place| place.replace(Some(engine)));
        status
    }
}
