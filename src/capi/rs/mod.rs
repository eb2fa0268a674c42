//! `ggml-rs.h`

pub mod context;
pub mod errors;
