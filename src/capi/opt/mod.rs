//! `ggml-opt.h`

pub mod context;
pub mod dataset;
pub mod loops;
pub mod result;
