//! What `ggml-rs.h` adds.

pub mod print;
pub mod safetensors;
