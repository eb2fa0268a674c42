//! Takes matrix products from the host's BLAS backend.
//!
//! A scheduler offers each large product to that backend first, which converts the weights to F32 every time. We are
//! faster, so its device is made to decline what the core can compute.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::abi::{Graph, Object, Status, Tensor, word};
use crate::device::Guest;
use crate::host::slots::{backend, device};
use crate::mirror::{Arena, Mirror, Place};
use crate::sys::Library;
use crate::trial::{Trial, Way};

/// A slot of a device or a backend in which we have put a function of our own.
#[derive(Clone, Copy)]
struct Replaced {
    object: Object,
    ours: usize,
    original: usize,
    guest: &'static Guest,
}

/// No host is called while this is held.
fn replaced() -> MutexGuard<'static, Vec<Replaced>> {
    static REPLACED: Mutex<Vec<Replaced>> = Mutex::new(Vec::new());
    REPLACED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// Word `slot` of `object` is writable, and holds a function with the signature of `ours`.
unsafe fn replace(guest: &'static Guest, object: Object, slot: usize, ours: *const ()) {
    let (mut replaced, ours) = (replaced(), ours as usize);
    // SAFETY: the caller's promise.
    let original = unsafe { (object as *mut usize).add(slot).replace(ours) };
    if original != ours {
        // A backend that has been freed may have had this address.
        replaced.retain(|old| (old.object, old.ours) != (object, ours));
        replaced.push(Replaced { object, ours, original, guest });
    }
}

/// The guest, and the function that `ours` has replaced in `object`.
///
/// # Safety
/// `F` is the type of a pointer to `ours`.
unsafe fn original<F>(object: Object, ours: *const ()) -> (&'static Guest, F) {
    let found = replaced().iter().find(|old| (old.object, old.ours) == (object, ours as usize)).copied();
    let found = found.expect("only objects that we have changed call us");
    // SAFETY: the caller's promise.
    (found.guest, unsafe { std::mem::transmute_copy(&found.original) })
}

/// A host loads its BLAS backend before its CPU backend, so it is there by the time that we have a guest.
pub fn take_products(guest: &'static Guest) {
    let host = &guest.host;
    let is_the_host_s = |library: &Library| library.find("ggml_init") == Some(host.init as usize);
    let entry = |library: Library| Some((library.find("ggml_backend_blas_reg")?, library));
    let Some((address, library)) = Library::all().filter(is_the_host_s).find_map(entry) else { return };
    library.keep();
    // SAFETY: the function has always had this signature. Every ggml keeps the device in a variable, whose layout we
    // have confirmed when we recognised the host.
    unsafe {
        let registration = std::mem::transmute::<usize, extern "C" fn() -> Object>(address)();
        let blas = (host.backend_reg_dev_get)(registration, 0);
        if blas == 0 || word(blas, device::REGISTRATION) != registration {
            return;
        }
        if !Trial::is(Way::Host) {
            replace(guest, blas, device::SUPPORTS_OP, supports_op as _);
        }
        if Trial::get().is_some() {
            replace(guest, blas, device::INIT_BACKEND, init_timed_backend as _);
        }
    }
}

extern "C" fn supports_op(blas: Object, node: &Tensor) -> bool {
    // SAFETY: that is this function's type.
    let (guest, supports) = unsafe { original::<extern "C" fn(Object, &Tensor) -> bool>(blas, supports_op as _) };
    supports(blas, node)
        && (guest.host.vocabulary.op_name(node.op) != "MUL_MAT"
            || Mirror::new(guest, &mut Arena::default()).node(node).place != Place::Core)
}

/// Its time is spent on the CPU too, so `ggml-rs check` counts it.
extern "C" fn init_timed_backend(blas: Object, params: *const c_char) -> Object {
    // SAFETY: that is this function's type, and a new backend lies on the heap.
    unsafe {
        let (guest, init) = original::<extern "C" fn(Object, *const c_char) -> Object>(blas, init_timed_backend as _);
        let (new, [.., compute]) = (init(blas, params), backend::computing(&guest.host.layout));
        if new != 0 {
            replace(guest, new, compute, compute_timed as _);
        }
        new
    }
}

extern "C" fn compute_timed(backend: Object, graph: &Graph) -> Status {
    // SAFETY: that is this function's type.
    let (guest, compute) = unsafe { original::<extern "C" fn(Object, &Graph) -> Status>(backend, compute_timed as _) };
    let start = Instant::now();
    let (status, time) = (compute(backend, graph), start.elapsed());
    // SAFETY: the host passed this graph.
    Trial::get().inspect(|trial| unsafe { trial.note_graph(&guest.host, graph, time, time) });
    status
}
