//! Every export, one folder for each header. An export checks its pointers, calls the core and picks an outcome
//! from [`crate::failure`]; it holds no logic.

// The contract of each export is its C documentation.
#![allow(clippy::missing_safety_doc)]

pub mod alloc;
pub mod args;
pub mod backend;
pub mod cpu;
pub mod ggml;
pub mod gguf;
pub mod internal;
pub mod opt;
mod rows;
pub mod rs;
pub mod variadic;
