//! `ggml-alloc.h`

mod contexts;
mod graphs;
mod linear;

pub use contexts::*;
pub use graphs::*;
pub use linear::*;
