//! `ggml-rs.h`

pub mod array;
pub mod checkpoint;
pub mod context;
pub mod errors;
pub mod layers;
pub mod onnx;
pub mod print;
pub mod safetensors;
pub mod slice;
pub mod training;
