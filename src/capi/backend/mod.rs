//! `ggml-backend.h`

pub mod buffers;
pub mod compare;
pub mod devices;
pub mod meta;
pub mod registry;
pub mod scheduler;
pub mod streams;
pub mod transfers;
