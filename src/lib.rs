//! ggml 1.0 in Rust. The product is the C interface in [`capi`]; the other modules are public for tests and benchmarks.
//!
//! The modules are listed in layers: each imports only from those above it.

#[macro_use]
pub mod error;

#[macro_use]
pub mod raw;

pub mod log;

pub mod failure;

pub mod sys;

#[macro_use]
pub mod simd;

pub mod dtype;

pub mod tensor;

pub mod graph;

pub mod kernel;

pub mod ops;

pub mod autodiff;

pub mod backend;

pub mod alloc;

pub mod sched;

pub mod gguf;

pub mod cpu;

pub mod registry;

pub mod opt;

pub mod extras;

pub mod capi;
