//! What a case works with. Cases import all of it.

mod array;
mod draw;
mod gradient;
mod run;

pub use array::{Array, Values, all_indices, dot, with};
pub use draw::{Check, Draw, bytes_of, load};
pub use ggml::dtype::Type;
pub use ggml::error::Result;
pub use ggml::tensor::{Shape, TensorRef};
pub use run::{check, compute, kinds_built_by, kinds_differentiated_by};

pub type Case = fn(&Draw) -> Result<Check>;
