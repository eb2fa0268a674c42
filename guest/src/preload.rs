//! The host's functions that we stand in for when we are preloaded.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, PoisonError};

use crate::abi::{FAILED, Graph, Object, Plan, Status};
use crate::attach::{Decision, LEFT_TO_HOST, decide};
use crate::device::Guest;
use crate::engine::{Engine, Settings};
use crate::quantizers::{QuantizeChunk, Quantizers};
use crate::report;
use crate::sys::{self, Library};

type GraphCompute = unsafe extern "C" fn(*mut Graph, *mut Plan) -> Status;

thread_local! {
    /// For calls of `ggml_graph_compute`, which have no backend to keep one in.
    static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) };
}

/// The address that a call came from. A process can hold several hosts, and this tells which one is meant. It travels as a
/// float, since none of these functions has one, and so it has a register whatever their other arguments are.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Caller(f64);

impl Caller {
    fn address(self) -> usize {
        self.0.to_bits() as usize
    }
}

/// Exports `$name`, which jumps to `$body` with the [`Caller`] as one more argument.
macro_rules! stand_in {
    ($name:ident, $body:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp {}", sym $body);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("fmov d0, x30", "b {}", sym $body);
        }
    };
}

stand_in!(ggml_backend_cpu_reg, cpu_registration);
stand_in!(ggml_graph_compute, graph_compute);
stand_in!(ggml_quantize_chunk, quantize_chunk);

/// For each place that has called one function: the address of the function that it meant, and what serves it instead.
struct Callers<T: 'static>(Mutex<Vec<(usize, usize, Option<&'static T>)>>);

impl<T> Callers<T> {
    /// `serve` gets the library with the host's function. Neither a host nor the loader is called under the lock.
    fn look_up(
        &self,
        name: &CStr,
        caller: Caller,
        serve: impl FnOnce(Library) -> Option<&'static T>,
    ) -> Option<(usize, Option<&'static T>)> {
        let (known, caller) = (|| self.0.lock().unwrap_or_else(PoisonError::into_inner), caller.address());
        if let Some(&(_, address, server)) = known().iter().find(|&&(place, ..)| place == caller) {
            return Some((address, server));
        }
        let address = sys::displaced(name, caller)?;
        // Both addresses must keep their meaning.
        [caller, address].into_iter().filter_map(Library::containing).for_each(Library::keep);
        let server = Library::containing(address).and_then(serve);
        // Another place or thread may have met this host first.
        let mut known = known();
        let server = known.iter().find(|&&(_, meant, _)| meant == address).map_or(server, |&(.., first)| first);
        known.push((caller, address, server));
        Some((address, server))
    }
}

fn decision_for(caller: Caller) -> Option<Decision> {
    sys::displaced(c"ggml_backend_cpu_reg", caller.address()).and_then(Library::containing).and_then(decide)
}

extern "C" fn cpu_registration(caller: Caller) -> Object {
    let Some(decision) = decision_for(caller) else { return 0 };
    // A program may make a CPU backend without the registry. Its graphs then reach us through `ggml_graph_compute`.
    if let Some(guest) = decision.guest.filter(|_| sys::lies_in(caller.address(), c"ggml_backend_cpu_init")) {
        guest.announcement.make();
    }
    decision.registration()
}

/// Serves programs that call the host's CPU library without going through the registry.
///
/// # Safety
/// The arguments are fit for the host's function.
unsafe extern "C" fn graph_compute(graph: *mut Graph, plan: *mut Plan, caller: Caller) -> Status {
    static CALLERS: Callers<Guest> = Callers(Mutex::new(Vec::new()));
    let Some((address, guest)) = CALLERS.look_up(c"ggml_graph_compute", caller, |library| decide(library)?.guest)
    else {
        return report::failure("ggml_graph_compute was called, but no ggml is loaded", FAILED);
    };
    let guest = guest.filter(|_| graph.addr() != LEFT_TO_HOST.get() && !graph.is_null() && !plan.is_null());
    // SAFETY: the function has always had this signature, and the caller's promise. A plan for a graph serves for any
    // part of it.
    unsafe {
        let on_host = std::mem::transmute::<usize, GraphCompute>(address);
        let Some(guest) = guest else { return on_host(graph, plan) };
        guest.announcement.make();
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

/// # Safety
/// The arguments are fit for the host's function.
unsafe extern "C" fn quantize_chunk(
    dtype: c_int,
    values: *const f32,
    blocks: *mut c_void,
    start: i64,
    rows: i64,
    row_len: i64,
    importance: *const f32,
    caller: Caller,
) -> usize {
    static CALLERS: Callers<Quantizers> = Callers(Mutex::new(Vec::new()));
    let serve = |base: Library| {
        // A host that we leave as it is keeps its quantizers too. It may have loaded no CPU library at all.
        let is_left_alone = decision_for(caller).is_some_and(|decision| decision.guest.is_none());
        (!is_left_alone).then(|| Quantizers::for_host(&base))?.map(|quantizers| &*Box::leak(Box::new(quantizers)))
    };
    let Some((address, quantizers)) = CALLERS.look_up(c"ggml_quantize_chunk", caller, serve) else {
        return report::failure("ggml_quantize_chunk was called, but no ggml is loaded", 0);
    };
    // SAFETY: the function has had this signature since before the oldest host with a shared library, and the caller's
    // promise.
    unsafe {
        let ours = quantizers.and_then(|quantizers| quantizers.function(dtype, row_len, !importance.is_null()));
        let quantize = ours.unwrap_or(std::mem::transmute::<usize, QuantizeChunk>(address));
        quantize(dtype, values, blocks, start, rows, row_len, importance)
    }
}
