//! Decides once for each host whether we serve it.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::{Graph, Object, Status, text};
use crate::core::Core;
use crate::device::Guest;
use crate::host::Host;
use crate::sys::{self, Library};
use crate::{blas, report, switch};

/// A host's CPU library, and our guest for it unless we have stepped aside.
#[derive(Clone, Copy)]
pub struct Decision {
    cpu_registration: Object,
    pub guest: Option<&'static Guest>,
}

/// Neither a host nor the loader is called while this is held.
fn decisions() -> MutexGuard<'static, Vec<Decision>> {
    static DECISIONS: Mutex<Vec<Decision>> = Mutex::new(Vec::new());
    DECISIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// Recognising a host makes it create a backend, for which it asks for its registration again.
    static IS_RECOGNISING: Cell<bool> = const { Cell::new(false) };
    /// The address of the graph that we are handing to the host.
    pub static LEFT_TO_HOST: Cell<usize> = const { Cell::new(0) };
}

impl Decision {
    /// The registration that the host is to use: ours, or else its own.
    pub fn registration(self) -> Object {
        self.guest.map_or(self.cpu_registration, Guest::registration)
    }
}

/// `None` if it is no CPU library.
pub fn decide(cpu_library: Library) -> Option<Decision> {
    let address = cpu_library.find("ggml_backend_cpu_reg").filter(|&address| !sys::is_own(address))?;
    // SAFETY: the function has always had this signature.
    let cpu_registration = unsafe { std::mem::transmute::<usize, extern "C" fn() -> Object>(address)() };
    let earlier = |known: &[Decision]| known.iter().find(|old| old.cpu_registration == cpu_registration).copied();
    if let Some(decision) = earlier(&decisions()) {
        return Some(decision);
    }
    if IS_RECOGNISING.replace(true) {
        return Some(Decision { cpu_registration, guest: None });
    }
    let (name, host) = examine(&cpu_library, cpu_registration);
    IS_RECOGNISING.set(false);
    cpu_library.keep();

    let mut known = decisions();
    // Another thread may have been quicker.
    if let Some(decision) = earlier(&known) {
        return Some(decision);
    }
    let guest = host.and_then(|host| Guest::new(host, &name, known.iter().filter_map(|old| old.guest).count()));
    let decision = Decision { cpu_registration, guest: guest.as_ref().ok().copied() };
    known.push(decision);
    drop(known);
    report::met_host();
    guest.map_or_else(|reason| report::stepped_aside(&name, &reason), blas::take_products);
    Some(decision)
}

/// What to call the host in a message, and the host if we serve it.
fn examine(cpu_library: &Library, cpu_registration: Object) -> (String, Result<Host, String>) {
    // The order in which the loader binds the CPU library's own calls.
    let global = Library::global().filter(|global| global.find("ggml_init").is_some());
    let base = global.as_ref().unwrap_or(cpu_library);
    let (name, version) = identify(base);
    // SAFETY: the symbols, the version and the registration are one ggml's.
    let host =
        is_wanted(base).and_then(|()| unsafe { Host::recognise(|name| base.find(name), version, cpu_registration) });
    (name, host)
}

fn constant(base: &Library, function: &str) -> Option<&'static str> {
    // SAFETY: our callers name functions that return a constant string, or in some forks null.
    unsafe { text(std::mem::transmute::<usize, extern "C" fn() -> *const c_char>(base.find(function)?)()) }
}

/// What to call the ggml of `base` in a message, and its version.
pub fn identify(base: &Library) -> (String, Option<&'static str>) {
    let version = constant(base, "ggml_version");
    let file = base.find("ggml_init").and_then(sys::path_containing).filter(|file| !file.as_os_str().is_empty());
    let file = file.or_else(|| std::env::current_exe().ok()).unwrap_or_default();
    let numbered = version.map(|version| format!("{version} ")).unwrap_or_default();
    (format!("ggml {numbered}in {}", file.display()), version)
}

pub const IS_GGML_RS: &str = "it is ggml-rs already";

pub fn is_ggml_rs(base: &Library) -> bool {
    constant(base, "ggml_commit") == Some("ggml-rs")
}

/// Fails with the reason if we are of no use to the ggml of `base`, whatever its version.
pub fn is_wanted(base: &Library) -> Result<(), String> {
    if is_ggml_rs(base) {
        Err(IS_GGML_RS.into())
    } else if switch::is_on("GGML_RS_DISABLE") {
        Err("GGML_RS_DISABLE is set".into())
    } else if constant(base, "ggml_version").is_some() && Core::get()?.simd_level() == "portable" {
        Err("we would be slower, since this processor lacks AVX2 or GGML_RS_SIMD rules it out".into())
    } else {
        Ok(())
    }
}

/// Runs `body`, in which the host computes `graph` without our taking it over again.
pub fn leaving_to_host(graph: *mut Graph, body: impl FnOnce() -> Status) -> Status {
    let outer = LEFT_TO_HOST.replace(graph.addr());
    let status = body();
    LEFT_TO_HOST.set(outer);
    status
}
