//! The allocator for whole graphs that clients use directly.

use super::{Allocator, Moment, Role};
use crate::backend::BufferType;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::sys::memory::{try_collect, try_reserve};

/// The index of the buffer type of each node, and of each leaf. `None` means the first type for all.
pub type BufferIndices<'a> = (Option<&'a [i32]>, Option<&'a [i32]>);

/// C: struct ggml_gallocr
pub struct GraphAllocator {
    allocator: Allocator,
    /// The buffer index of each leaf and node in the last reservation.
    reserved: Vec<usize>,
    /// Kept only for its capacity.
    moments: Vec<Moment>,
}

impl GraphAllocator {
    pub fn new(buffer_types: &[BufferType]) -> Result<Self> {
        ensure!(!buffer_types.is_empty(), "a graph allocator needs at least one buffer type");
        Ok(Self { allocator: Allocator::new(buffer_types), reserved: Vec::new(), moments: Vec::new() })
    }

    pub fn buffer_size(&self, buffer: i32) -> Result<usize> {
        Ok(self.allocator.buffer_size(self.checked_index(buffer)?))
    }

    fn checked_index(&self, buffer: i32) -> Result<usize> {
        let count = self.allocator.buffer_count();
        let index = usize::try_from(buffer).ok().filter(|&index| index < count);
        index
            .ok_or_else(|| error!(OutOfRange: "the allocator has {count} buffer types, so there is no buffer {buffer}"))
    }

    fn list_moments(&mut self, graph: GraphRef, (nodes, leafs): BufferIndices) -> Result<()> {
        self.moments.clear();
        try_reserve(&mut self.moments, graph.checked()?.n_leafs() + graph.n_nodes())?;
        for (index, tensor) in graph.leafs().enumerate() {
            let buffer = self.checked_index(leafs.map_or(0, |buffers| buffers[index]))?;
            self.moments.push(Moment { tensor: tensor.checked()?, role: Role::Leaf, buffer });
        }
        for (index, tensor) in graph.nodes().enumerate() {
            let buffer = self.checked_index(nodes.map_or(0, |buffers| buffers[index]))?;
            self.moments.push(Moment::node(tensor, buffer));
        }
        Ok(())
    }

    /// The bytes of each buffer type that `graph` needs.
    pub fn measure(&mut self, graph: GraphRef, buffers: BufferIndices) -> Result<Vec<usize>> {
        self.list_moments(graph, buffers)?;
        self.allocator.measure(&self.moments)
    }

    /// Makes the buffers large enough for `graph`, whose tensors stay as they are.
    pub fn reserve(&mut self, graph: GraphRef, buffers: BufferIndices) -> Result<()> {
        self.list_moments(graph, buffers)?;
        self.reserved = try_collect(self.moments.iter().map(|moment| moment.buffer))?;
        self.allocator.reserve(&self.moments)
    }

    /// Gives the graph's tensors their memory. With several buffer types, only the caller knows which tensor goes where,
    /// so this returns false unless the last reservation serves.
    pub fn allocate(&mut self, graph: GraphRef) -> Result<bool> {
        self.list_moments(graph, (None, None))?;
        let Self { allocator, reserved, moments } = self;
        if allocator.buffer_count() == 1 {
            if !allocator.try_assign(moments)? {
                allocator.reserve_and_assign(moments)?;
            }
            return Ok(true);
        }
        if reserved.len() != moments.len() {
            return Ok(false);
        }
        moments.iter_mut().zip(reserved).for_each(|(moment, buffer)| moment.buffer = *buffer);
        Ok(allocator.try_assign(moments)? || allocator.replan_in_place(moments)? && allocator.try_assign(moments)?)
    }
}
