//! The guest backend: it makes ggml-rs the CPU backend of a *host*, a program's own ggml of some other version.
//!
//! The host builds the graphs and owns the tensors. For each graph the guest makes a *mirror* in ggml 1.0's numbering,
//! and has our library, the *core*, compute it. Nodes that it does not know for certain go to the host's CPU backend.
//!
//! This library is preloaded into every child of `ggml-rs run`, so it is small, and loads the core only for a host.
//! It has no unwinding code, so a C++ exception from a callback passes through it. Hence no lock is held across one.

#[macro_use]
mod table;

mod abi;
mod attach;
mod backend;
mod core;
mod device;
mod engine;
mod generations;
mod host;
mod mirror;
mod objects;
mod plugin;
mod pools;
mod repack;
mod report;

use std::ffi::c_int;

use abi::{Graph, Object, Plan, Status};

/// A plugin's entry point.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> Object {
    plugin::registration()
}

/// A host loads the CPU plugin with the highest score.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_score() -> c_int {
    plugin::score()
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

/// When preloaded, this stands in for the host's function.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_cpu_reg() -> Object {
    with_caller!(attach::cpu_registration, "rdi", "x0")
}

/// When preloaded, this serves programs that call the host's CPU library without going through the registry.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_graph_compute(graph: *mut Graph, plan: *mut Plan) -> Status {
    with_caller!(attach::graph_compute, "rdx", "x2")
}
