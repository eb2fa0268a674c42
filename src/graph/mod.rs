//! Graphs: the nodes to compute, in order. The struct and its hash set are ABI, since plugins read them inline.

mod edit;
mod fusion;
mod handle;
mod hash_set;
mod text;
mod visit;

pub use handle::{ConstGraphPtr, DEFAULT_SIZE, Graph, GraphPtr, GraphRef, next_uid};
pub use hash_set::HashSet;
