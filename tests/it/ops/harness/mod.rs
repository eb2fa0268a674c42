//! What a case works with. Cases import all of it.

mod array;
mod draw;
mod run;

pub use array::{Array, Values, all_indices, with};
pub use draw::{Check, Draw};
pub use ggml::dtype::Type;
pub use ggml::error::Result;
pub use ggml::tensor::{Shape, TensorRef};
pub use run::{check, kinds_built_by};

pub type Case = fn(&Draw) -> Result<Check>;
