//! The headers' macros that a caller of the exports needs, under their C names.

use std::ffi::c_int;

use crate::kernel::team;
use crate::ops::rope::mode;
use crate::{graph, tensor};

pub const GGML_MAX_DIMS: usize = 4;
pub const GGML_MAX_SRC: usize = tensor::MAX_SRC;
pub const GGML_MAX_NAME: usize = tensor::MAX_NAME;
pub const GGML_MAX_N_THREADS: usize = team::MAX_THREADS;
pub const GGML_MEM_ALIGN: usize = tensor::MEM_ALIGN;

pub const GGML_DEFAULT_GRAPH_SIZE: usize = graph::DEFAULT_SIZE;
pub const GGML_DEFAULT_N_THREADS: c_int = team::DEFAULT_THREADS as c_int;

/// The `n_tasks` of a custom op that asks for every thread.
pub const GGML_N_TASKS_MAX: c_int = -1;

pub const GGML_ROPE_TYPE_NORMAL: c_int = mode::NORMAL;
pub const GGML_ROPE_TYPE_NEOX: c_int = mode::NEOX;
pub const GGML_ROPE_TYPE_MROPE: c_int = mode::MULTI;
pub const GGML_ROPE_TYPE_VISION: c_int = mode::VISION;
pub const GGML_ROPE_TYPE_IMROPE: c_int = mode::INTERLEAVED;
/// The length of the rope ops' `sections`.
pub const GGML_MROPE_SECTIONS: usize = 4;
