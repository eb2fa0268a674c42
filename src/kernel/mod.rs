//! Compute engines that know nothing of ops. They take any strides and types, and give `ops` safe slices.
//!
//! A kernel is ordinary sequential code that forks through [`Workers`] where the work is large enough. Results must not
//! depend on how the work is split: a reduction cuts at places that the shape alone fixes.

pub mod attention;
mod caches;
pub mod callback;
mod claims;
pub mod conv;
mod copy;
pub mod cut;
mod dense;
mod epilogue;
mod exec;
mod indexed;
pub mod matmul;
mod node;
mod own;
mod paths;
pub mod recurrence;
mod rows;
pub mod scratch;
pub mod sliding;
pub mod team;
mod view;
mod workers;

pub use caches::Caches;
pub use dense::{Dense, Element};
pub use epilogue::{Activation, Epilogue, Term};
pub use exec::Exec;
pub use indexed::row_index;
pub use node::Node;
pub use own::{OwnKernel, PinnedKernel, own_kernel};
pub use paths::Path;
pub use rows::RowReader;
pub use scratch::Scratch;
pub use view::{Part, RawView, Row, Source, Strided, View, ViewMut};
pub use workers::Workers;
