//! Graphs: the nodes to compute, in order. The struct and its hash set are ABI, since plugins read them inline.

mod handle;
mod hash_set;
mod visit;

pub use handle::{ConstGraphPtr, DEFAULT_SIZE, Graph, GraphPtr, GraphRef, next_uid};
pub use hash_set::HashSet;
