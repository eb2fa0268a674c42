//! ggml's C interface, with one module for each header: [`ggml`] is `ggml.h`, [`cpu`] is `ggml-cpu.h`, and so on.
//!
//! The types and constants are here, or beside the functions that use them. An argument such as [`RawType`] takes its
//! enum through `into()`. A null handle is `NULL`, as in [`TensorPtr::NULL`], or `None` where the handle is an `Option`.
//!
//! ```
//! use ggml::capi::cpu::{compute::*, elements::*};
//! use ggml::capi::ggml::{context::*, graph::*, ops::matmul::*};
//! use ggml::capi::{Status, Type};
//!
//! // SAFETY: everything lives in `ctx`, which is freed last.
//! unsafe {
//!     let ctx = ggml_init(InitParams { mem_size: 1 << 20, mem_buffer: std::ptr::null_mut(), no_alloc: false });
//!     let a = ggml_set_f32(ggml_new_tensor_2d(ctx, Type::F32.into(), 3, 2), 2.0);
//!     let (product, graph) = (ggml_mul_mat(ctx, a, a), ggml_new_graph(ctx));
//!     ggml_build_forward_expand(graph, product);
//!     assert_eq!(ggml_graph_compute_with_ctx(ctx, graph, 1), Status::Success);
//!     assert_eq!((*product.as_ptr()).ne, [2, 2, 1, 1]);
//!     assert_eq!(ggml_get_f32_1d(product, 0), 12.0);
//!     ggml_free(ctx);
//! }
//! ```
//!
//! # Safety
//!
//! A *handle*, such as [`TensorPtr`] or [`BackendPtr`], is a C pointer: it can be copied, and has no lifetime. So a
//! function is `unsafe` if it takes a pointer, a handle, a callback or a struct that holds one, or if it returns a handle.
//! Its caller promises what a C program must:
//!
//! - Each pointer and handle is null or live, and so is all that it refers to, such as a tensor's sources, data and
//!   buffer. Tensors and graphs die when their context is freed or reset. Nothing is freed twice.
//! - A string ends in a zero byte, and an array is as long as the function's documentation says.
//! - A callback accepts its data for as long as the library may call it.
//! - No thread changes an object while another uses it.
//! - The same holds for every later use of a handle that the call returns, stores or passes to a callback. That includes
//!   the handle's methods and the values that they return, although they are not marked `unsafe`.
//!
//! Code without `unsafe` cannot get a handle that is not null, so it cannot use freed memory:
//!
//! ```compile_fail,E0133
//! use ggml::capi::cpu::elements::{ggml_new_f32, ggml_set_f32};
//! use ggml::capi::ggml::context::ggml_reset;
//! use ggml::capi::rs::context::ggml_rs_init_growing;
//!
//! let ctx = ggml_rs_init_growing(false);
//! let tensor = ggml_new_f32(ctx, 1.0);
//! ggml_reset(ctx);
//! ggml_set_f32(tensor, 2.0);
//! ```

// An export checks its pointers, calls the core and picks an outcome from `failure`; it holds no logic.

// The exports share the contract above.
#![allow(clippy::missing_safety_doc)]

pub mod alloc;
mod args;
pub mod backend;
mod boxed;
mod constants;
pub mod cpu;
pub mod ggml;
pub mod gguf;
pub mod internal;
mod onnx_model;
pub mod opt;
mod rows;
pub mod rs;
mod types;
pub mod variadic;

pub use constants::*;
pub use types::*;
