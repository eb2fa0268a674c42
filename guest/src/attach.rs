//! Decides once for each host whether we serve it, and leads the calls that we intercept to that decision.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::{FAILED, Graph, Object, Plan, Status, text};
use crate::device::Guest;
use crate::engine::{Engine, Settings};
use crate::host::Host;
use crate::objects::{self, Library};
use crate::report;

type GraphCompute = unsafe extern "C" fn(*mut Graph, *mut Plan) -> Status;

/// A host's CPU library, and our guest for it unless we have stepped aside.
#[derive(Clone, Copy)]
struct Decision {
    cpu_registration: Object,
    guest: Option<&'static Guest>,
}

#[derive(Default)]
struct Known {
    decisions: Vec<Decision>,
    /// For each place that has called `ggml_graph_compute`, the function that it meant and the guest for that.
    callers: Vec<(usize, GraphCompute, Option<&'static Guest>)>,
}

/// Neither a host nor the loader is called while this is held.
fn known() -> MutexGuard<'static, Known> {
    static KNOWN: Mutex<Known> = Mutex::new(Known { decisions: Vec::new(), callers: Vec::new() });
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// Recognising a host makes it create a backend, for which it asks for its registration again.
    static IS_RECOGNISING: Cell<bool> = const { Cell::new(false) };
    /// The address of the graph that we are handing to the host.
    static LEFT_TO_HOST: Cell<usize> = const { Cell::new(0) };
    /// For calls of `ggml_graph_compute`, which have no backend to keep one in.
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

/// The registration that the host of `cpu_library` is to use: ours, or else its own. Null if it is no CPU library.
pub fn registration_for(cpu_library: Library) -> Object {
    decide(cpu_library).map_or(0, |decision| decision.guest.map_or(decision.cpu_registration, Guest::registration))
}

fn decide(cpu_library: Library) -> Option<Decision> {
    let address = cpu_library.find("ggml_backend_cpu_reg").filter(|&address| !objects::is_own(address))?;
    // SAFETY: the function has always had this signature.
    let cpu_registration = unsafe { std::mem::transmute::<usize, extern "C" fn() -> Object>(address)() };
    let earlier = |known: &Known| known.decisions.iter().find(|old| old.cpu_registration == cpu_registration).copied();
    if let Some(decision) = earlier(&known()) {
        return Some(decision);
    }
    if IS_RECOGNISING.replace(true) {
        return Some(Decision { cpu_registration, guest: None });
    }
    let (name, host) = examine(&cpu_library, cpu_registration);
    IS_RECOGNISING.set(false);
    cpu_library.keep();

    let mut known = known();
    // Another thread may have been quicker.
    earlier(&known).or_else(|| {
        let guest = host.and_then(|host| Guest::new(host, known.decisions.iter().filter_map(|old| old.guest).count()));
        match &guest {
            Ok(guest) => report::attached(&name, guest.host.core.version()),
            Err(reason) => report::stepped_aside(&name, reason),
        }
        known.decisions.push(Decision { cpu_registration, guest: guest.ok() });
        known.decisions.last().copied()
    })
}

/// What to call the host in a message, and the host if we recognise it.
fn examine(cpu_library: &Library, cpu_registration: Object) -> (String, Result<Host, String>) {
    // The order in which the loader binds the CPU library's own calls.
    let global = Library::global();
    let base = if global.find("ggml_init").is_some() { &global } else { cpu_library };
    let constant = |name| {
        // SAFETY: these functions return a constant string, or in some forks null.
        unsafe { text(std::mem::transmute::<usize, extern "C" fn() -> *const c_char>(base.find(name)?)()) }
    };
    let version = constant("ggml_version");
    let file = base.find("ggml_init").and_then(objects::path_containing).filter(|file| !file.as_os_str().is_empty());
    let file = file.or_else(|| std::env::current_exe().ok()).unwrap_or_default();
    let name =
        format!("ggml {}in {}", version.map(|version| format!("{version} ")).unwrap_or_default(), file.display());
    if constant("ggml_commit") == Some("ggml-rs") {
        return (name, Err("it is ggml-rs already".into()));
    }
    // SAFETY: the symbols, the version and the registration are one ggml's.
    (name, unsafe { Host::recognise(|name| base.find(name), version, cpu_registration) })
}

/// The body of our `ggml_backend_cpu_reg`.
pub extern "C" fn cpu_registration(caller: usize) -> Object {
    objects::displaced(c"ggml_backend_cpu_reg", caller).and_then(Library::containing).map_or(0, registration_for)
}

/// Runs `body`, in which the host computes `graph` without our taking it over again.
pub fn leaving_to_host(graph: *mut Graph, body: impl FnOnce() -> Status) -> Status {
    let outer = LEFT_TO_HOST.replace(graph.addr());
    let status = body();
    LEFT_TO_HOST.set(outer);
    status
}

fn graph_compute_for(caller: usize) -> Option<(GraphCompute, Option<&'static Guest>)> {
    if let Some(&(_, function, guest)) = known().callers.iter().find(|&&(known, ..)| known == caller) {
        return Some((function, guest));
    }
    let address = objects::displaced(c"ggml_graph_compute", caller)?;
    // Both addresses must keep their meaning.
    [caller, address].into_iter().filter_map(Library::containing).for_each(Library::keep);
    let guest = Library::containing(address).and_then(decide).and_then(|decision| decision.guest);
    // SAFETY: the function has always had this signature.
    let function = unsafe { std::mem::transmute::<usize, GraphCompute>(address) };
    known().callers.push((caller, function, guest));
    Some((function, guest))
}

/// The body of our `ggml_graph_compute`.
///
/// # Safety
/// The arguments are fit for the host's function.
pub unsafe extern "C" fn graph_compute(graph: *mut Graph, plan: *mut Plan, caller: usize) -> Status {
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
