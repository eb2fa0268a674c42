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
mod blas;
mod core;
mod device;
mod engine;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod exit;
mod generations;
mod host;
mod mirror;
mod plugin;
mod plugin_name;
mod pools;
#[cfg(target_os = "linux")]
mod preload;
#[cfg(target_os = "linux")]
mod quantizers;
mod repack;
mod report;
mod switch;
mod sys;
mod trial;

use std::ffi::c_int;

use abi::Object;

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
