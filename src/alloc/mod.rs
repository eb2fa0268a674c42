//! Gives tensors their memory: one after another, or for a graph, reusing what its nodes have finished with.

#![forbid(unsafe_code)]

mod allocator;
mod graph;
mod linear;
mod memory;
mod plan;
mod space;
#[cfg(test)]
mod tests;

pub use allocator::Allocator;
pub use graph::{BufferIndices, GraphAllocator};
pub use linear::{LinearAllocator, context_tensors};
pub use plan::{Moment, Role};
