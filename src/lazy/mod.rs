//! Lazy tensors with NumPy's shapes: the safe Rust API, which Python and C reach through `ggml_rs_array_*`.
//!
//! A [`Tensor`] holds values, or a *recipe*: its sources, and a closure that builds its ggml nodes from theirs. Each
//! recipe is tried once on stand-ins when it is made, so that a mistake shows at once. To compute, `build` turns recipes
//! into a ggml graph and `engine` runs it. Values never change once they exist, which makes sharing them safe.

mod arithmetic;
mod build;
mod convolution;
mod create;
mod device;
mod dtype;
mod engine;
mod graph;
mod index;
mod nn;
mod node;
mod operators;
mod optimizer;
mod read;
mod reduce;
mod shape;
mod storage;
mod weights;

pub use convolution::Window;
pub use create::Number;
pub use device::{Device, set_threads, threads};
pub use dtype::DType;
pub(crate) use engine::set_interrupt;
pub use graph::Graph;
pub use index::{Index, Indices};
pub use nn::Attention;
pub use node::Tensor;
pub use operators::Operand;
pub use optimizer::Optimizer;
pub use read::Element;
pub use reduce::{Axes, Keep};
pub use weights::{LoadOptions, Weights};

/// Other crates cannot name this trait, so the traits that require it can grow.
mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
    impl Sealed for i32 {}
    impl Sealed for i64 {}
    impl Sealed for u8 {}
    impl Sealed for u32 {}
    impl Sealed for usize {}
    impl Sealed for bool {}
}
