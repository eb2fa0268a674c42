//! `ggml-rs.h`

pub mod context;
pub mod errors;
pub mod print;
pub mod safetensors;
pub mod slice;
