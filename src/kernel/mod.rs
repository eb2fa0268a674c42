//! Compute engines that know nothing of ops. They take any strides and types, and give `ops` safe slices.
//!
//! A kernel is ordinary sequential code that forks through [`Exec`] where the work is large enough. Results must not
//! depend on how the work is split: a reduction cuts at places that the shape alone fixes.

pub mod attention;
pub mod callback;
mod claims;
mod copy;
mod dense;
mod exec;
mod indexed;
pub mod matmul;
pub mod recurrence;
mod rows;
mod scratch;
pub mod team;
mod view;

pub use dense::{Dense, Element};
pub use exec::Exec;
pub use indexed::row_index;
pub use rows::RowReader;
pub use scratch::Scratch;
pub use view::{Row, View};
