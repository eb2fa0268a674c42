//! Lazy tensors with NumPy's shapes and types: the safe Rust API, which Python and C reach through `ggml_rs_array_*`.
//!
//! A [`Tensor`] holds values, or a *recipe*: one of the primitives in `op`, and its sources. Every operation checks its
//! operands and composes primitives. To compute, `lower` turns recipes into a ggml graph, and `program` runs it. Values never
//! change once they exist, which makes sharing them safe.

mod arithmetic;
mod attention;
mod convolution;
mod create;
mod device;
mod engine;
mod exchange;
mod fourier;
mod gather;
mod gradient;
mod graph;
mod index;
mod layer;
mod loss;
mod lower;
mod nn;
mod node;
mod op;
mod operators;
mod optimizer;
mod packed;
mod pad;
mod parameter;
mod pool;
mod product;
mod program;
mod read;
mod reduce;
mod resize;
mod shape;
mod sliding;
mod storage;
mod trace;
mod weights;

pub use attention::{Attention, Rope};
pub use create::Number;
pub use device::{Device, set_threads, threads};
pub use engine::computed_nodes;
pub(crate) use engine::set_interrupt;
pub use graph::Graph;
pub use index::{Index, Indices};
pub use layer::Layer;
pub use loss::Sampling;
pub(crate) use node::next_serial;
pub use node::{Tensor, labelled};
pub use operators::Operand;
pub use optimizer::{Group, Optimizer};
pub use packed::{InputRounding, IntegerWeights, PackedWeights};
pub use pad::{Border, RawBorder};
pub use parameter::checkpoint;
pub use read::Element;
pub use reduce::{Axes, Keep};
pub use resize::{Interpolation, RawInterpolation};
pub use sliding::{Sliding, Window};
pub use weights::{LoadOptions, MetadataValue, Weights};

pub use crate::array::DType;
pub use crate::array::attention::Cache;
pub use crate::array::indexing::Update;

/// Other crates cannot name this trait, so the traits that require it can grow.
mod sealed {
    pub trait Sealed {}
}
