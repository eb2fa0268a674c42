//! Runs ONNX models. It needs the cargo feature `onnx`.
//!
//! ```no_run
//! use ggml::Tensor;
//! use ggml::onnx::Model;
//!
//! let model = Model::load("model.onnx")?;
//! let outputs = model.run(&[("pixel_values", &Tensor::zeros(&[1, 3, 224, 224])?)])?;
//! for (port, values) in model.outputs().iter().zip(&outputs) {
//!     println!("{port}: {values}");
//! }
//! # Ok::<(), ggml::Error>(())
//! ```

// `proto` and `stored` read a file, and `compile` turns its graph into a `plan` of checked operators, which `ops` has.
// A call interprets the plan into lazy tensors. On the way, `small` does the arithmetic on shapes, and `rewrite` puts fused
// operations in the place of their pieces.

mod call;
mod census;
mod compile;
mod model;
mod ops;
mod order;
mod plan;
mod port;
mod proto;
mod rewrite;
mod setup;
mod small;
mod stored;
mod value;
mod weights;

pub use model::{Model, Options};
pub use port::{Length, Port};

/// The newest version of the standard operators whose meaning we know.
const NEWEST_OPSET: i64 = 29;
/// Protobuf's own limit. Larger weights lie in external data.
const MOST_FILE_BYTES: usize = (1 << 31) - 1;
/// Of the nodes, attributes, names and the like in a file.
const MOST_ENTRIES: usize = 1 << 22;
/// After local functions are inlined.
const MOST_NODES: usize = 1 << 19;
/// Of subgraphs and functions inside each other.
const MOST_NESTING: usize = 24;
/// Of all loops and recurrent layers in one call.
const MOST_ITERATIONS: usize = 1 << 20;
/// Of one tensor.
const MOST_ELEMENTS: usize = 1 << 32;
