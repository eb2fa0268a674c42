//! ggml 1.0 in Rust: a tensor library for running and tuning models on a CPU.
//!
//! This page teaches the safe API. [`capi`] is ggml's C interface, on the same code.
//!
//! # Tensors
//!
//! A [`Tensor`] has up to eight axes. Shapes, types, axes, broadcasting and indexing are NumPy's.
//!
//! ```
//! use ggml::{Keep, Tensor};
//!
//! let x = Tensor::new(&[1.0, 2.0, 3.0, 5.0, 7.0, 9.0], &[2, 3])?;
//! let centred = (&x - x.mean(Keep(-1)))?;
//! let last_column = (centred.slice((.., -1))? * 10.0)?;
//! assert_eq!(last_column.shape(), [2]);
//! assert_eq!(last_column.to_vec::<f32>()?, [10.0, 20.0]); // computed here
//! # Ok::<(), ggml::Error>(())
//! ```
//!
//! Tensors are lazy: an operation only notes what to do, and the whole computation runs when values are asked for. But
//! each operation checks its operands at once, so the [`Error`] comes from the line that made the mistake.
//!
//! ```
//! # use ggml::Tensor;
//! let error = (Tensor::zeros(&[1024, 8])? + Tensor::zeros(&[512, 8])?).unwrap_err();
//! assert!(error.to_string().starts_with("sum of f32 [1024, 8] and f32 [512, 8]: the shapes do not broadcast"));
//! # Ok::<(), ggml::Error>(())
//! ```
//!
//! # Models
//!
//! [`Weights`] loads and saves GGUF and safetensors. A model is a function of its inputs and weights, and each layer takes
//! its part of them under PyTorch's names.
//!
//! ```
//! use ggml::{DType, LoadOptions, Result, Tensor, Weights};
//!
//! fn feed_forward(x: &Tensor, weights: &Weights) -> Result<Tensor> {
//!     x + x.linear(&weights.at("up"))?.gelu()?.linear(&weights.at("down"))?
//! }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! let weights = [("mlp.up.weight", Tensor::normal(&[64, 32], 1)?), ("mlp.down.weight", Tensor::normal(&[32, 64], 2)?)];
//! Weights::from_iter(weights).save(&path)?;
//!
//! let weights = Weights::load_with(&path, LoadOptions::default().quantize(DType::Q8_0))?;
//! let y = feed_forward(&Tensor::normal(&[5, 32], 3)?, &weights.at("mlp"))?;
//! println!("{y}");
//! # Ok::<(), ggml::Error>(())
//! ```
//!
//! To run a model many times on inputs of one shape, build it once as a [`Graph`]. [`set_threads`] sets the threads, and
//! [`Device`] reaches the GPUs of upstream's plugins.
//!
//! # Training
//!
//! Gradients flow to the tensors that [`Tensor::parameter`] makes, and an [`Optimizer`] changes those.
//!
//! ```
//! use ggml::{Optimizer, Tensor, Weights};
//!
//! let model = Weights::from_iter([("weight", Tensor::zeros(&[2, 2])?.parameter()?)]);
//! let mut optimizer = Optimizer::adamw(&model, 0.1)?;
//! optimizer.max_grad_norm = Some(1.0);
//!
//! let points = Tensor::new(&[1.0, 0.0, 0.0, 1.0, 2.0, 0.5], &[3, 2])?;
//! let labels = Tensor::new(&[0, 1, 0], &[3])?;
//! while optimizer.steps() < 20 {
//!     optimizer.step(&points.linear(&model)?.cross_entropy(&labels, -100)?)?;
//! }
//! assert_eq!(points.linear(&model)?.argmax(-1)?.to_vec::<i32>()?, [0, 1, 0]);
//! # Ok::<(), ggml::Error>(())
//! ```
//!
//! [`Optimizer::save`] and [`Optimizer::load`] stop and resume training, to the same bits.
//!
//! # Safety
//!
//! Tensors count their references and never change, so they can be shared between threads, and no order of dropping
//! things is wrong. What is borrowed, such as [`Tensor::as_slice`], is held to its lifetime by the compiler. Only
//! [`capi`] and loading a plugin need `unsafe`.

#[doc(inline)]
pub use error::{Error, ErrorKind, Result};
#[doc(inline)]
pub use lazy::{
    Attention, Axes, Border, Cache, DType, Device, Element, Graph, Group, Index, Indices, InputRounding,
    IntegerWeights, Interpolation, Keep, Layer, LoadOptions, MetadataValue, Number, Operand, Optimizer, PackedWeights,
    Rope, Sampling, Sliding, Tensor, Update, Weights, Window, checkpoint, computed_nodes, labelled, set_threads,
    threads,
};

// The modules are listed in layers: each imports only from those above it. They trust their callers as C does, so
// they are private, except to our own benchmarks and fuzz targets. A macro would be shorter, but rustfmt does not
// look for modules inside one.

#[cfg(not(feature = "__internals"))]
#[macro_use]
mod error;
#[cfg(feature = "__internals")]
#[macro_use]
pub mod error;

#[cfg(not(feature = "__internals"))]
#[macro_use]
mod raw;
#[cfg(feature = "__internals")]
#[macro_use]
pub mod raw;

#[cfg(not(feature = "__internals"))]
mod log;
#[cfg(feature = "__internals")]
pub mod log;

#[cfg(not(feature = "__internals"))]
mod failure;
#[cfg(feature = "__internals")]
pub mod failure;

#[cfg(not(feature = "__internals"))]
mod sys;
#[cfg(feature = "__internals")]
pub mod sys;

#[cfg(not(feature = "__internals"))]
mod old_ggml;
#[cfg(feature = "__internals")]
pub mod old_ggml;

#[cfg(not(feature = "__internals"))]
#[macro_use]
mod simd;
#[cfg(feature = "__internals")]
#[macro_use]
pub mod simd;

#[cfg(not(feature = "__internals"))]
mod dtype;
#[cfg(feature = "__internals")]
pub mod dtype;

#[cfg(not(feature = "__internals"))]
mod tensor;
#[cfg(feature = "__internals")]
pub mod tensor;

#[cfg(not(feature = "__internals"))]
mod graph;
#[cfg(feature = "__internals")]
pub mod graph;

#[cfg(not(feature = "__internals"))]
mod kernel;
#[cfg(feature = "__internals")]
pub mod kernel;

#[cfg(not(feature = "__internals"))]
mod ops;
#[cfg(feature = "__internals")]
pub mod ops;

#[cfg(not(feature = "__internals"))]
mod autodiff;
#[cfg(feature = "__internals")]
pub mod autodiff;

#[cfg(not(feature = "__internals"))]
mod layers;
#[cfg(feature = "__internals")]
pub mod layers;

#[cfg(not(feature = "__internals"))]
mod array;
#[cfg(feature = "__internals")]
pub mod array;

#[cfg(not(feature = "__internals"))]
mod backend;
#[cfg(feature = "__internals")]
pub mod backend;

#[cfg(not(feature = "__internals"))]
mod alloc;
#[cfg(feature = "__internals")]
pub mod alloc;

#[cfg(not(feature = "__internals"))]
mod sched;
#[cfg(feature = "__internals")]
pub mod sched;

#[cfg(not(feature = "__internals"))]
mod gguf;
#[cfg(feature = "__internals")]
pub mod gguf;

#[cfg(not(feature = "__internals"))]
mod cpu;
#[cfg(feature = "__internals")]
pub mod cpu;

#[cfg(not(feature = "__internals"))]
mod registry;
#[cfg(feature = "__internals")]
pub mod registry;

#[cfg(not(feature = "__internals"))]
mod extras;
#[cfg(feature = "__internals")]
pub mod extras;

#[cfg(not(feature = "__internals"))]
mod opt;
#[cfg(feature = "__internals")]
pub mod opt;

#[cfg(not(feature = "__internals"))]
mod lazy;
#[cfg(feature = "__internals")]
pub mod lazy;

#[cfg(feature = "onnx")]
pub mod onnx;

pub mod capi;

// The integration tests name the crate as other crates do, since the fuzz targets share some of their files.
#[cfg(test)]
extern crate self as ggml;
#[cfg(test)]
#[path = "../tests/it/mod.rs"]
mod it;
