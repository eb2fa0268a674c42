//! The buffers that an allocator owns.
//!
//! A graph may name *residents*: tensors that an earlier allocation has put in these buffers. They stay where they are, so
//! its other tensors go into another set of buffers.

use super::space::Extent;
use crate::backend::{Buffer, BufferType, OwnedBuffer, Usage};
use crate::error::Result;
use crate::tensor::TensorRef;

/// Where a tensor lies. Different buffers of a device may use the same addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub buffer: usize,
    pub start: usize,
    pub end: usize,
}

impl Site {
    pub fn of(tensor: TensorRef) -> Self {
        let start = tensor.data().addr();
        Self { buffer: tensor.buffer().addr(), start, end: start.saturating_add(tensor.nbytes()) }
    }
}

/// A buffer for each chunk of a plan.
type BufferSet = Vec<OwnedBuffer>;

/// For each pool its sets, of which the first serves the present plan.
pub struct Memory(Vec<Vec<BufferSet>>);

impl Memory {
    pub fn new(pools: usize) -> Self {
        Self((0..pools).map(|_| Vec::new()).collect())
    }

    pub fn size(&self, pool: usize) -> usize {
        self.0[pool].iter().flatten().map(|buffer| buffer.size()).sum()
    }

    /// Whether `tensor` is a resident.
    #[inline]
    pub fn holds(&self, tensor: TensorRef) -> bool {
        Buffer::attached_to(tensor).is_some_and(|own| self.0.iter().flatten().flatten().any(|buffer| **buffer == own))
    }

    pub fn buffer_of(&self, pool: usize, extent: Extent) -> Buffer {
        *self.0[pool][0][extent.chunk]
    }

    /// Prepares the buffers of the present plan for new tensors.
    pub fn reset(&self) {
        self.0.iter().filter_map(|sets| sets.first()).flatten().for_each(|buffer| buffer.reset());
    }

    /// A set without any of `residents` that has room for chunks of `sizes`.
    fn roomy_set(&self, pool: usize, sizes: &[usize], residents: &[Site]) -> Option<usize> {
        self.0[pool].iter().position(|set| {
            let fits = sizes.len() <= set.len() && sizes.iter().zip(set).all(|(&size, buffer)| size <= buffer.size());
            fits && !is_inhabited(set, residents)
        })
    }

    pub fn has_room(&self, pool: usize, sizes: &[usize], residents: &[Site]) -> bool {
        sizes.is_empty() || self.roomy_set(pool, sizes, residents).is_some()
    }

    /// Makes the pool's first set one that [`Self::has_room`] would accept.
    pub fn provide(&mut self, pool: usize, buft: BufferType, sizes: &[usize], residents: &[Site]) -> Result<()> {
        if sizes.is_empty() {
            return Ok(());
        }
        if let Some(index) = self.roomy_set(pool, sizes, residents) {
            self.0[pool].swap(0, index);
            return Ok(());
        }
        // The old buffers go first, so that the device never holds both.
        self.0[pool].retain(|set| is_inhabited(set, residents));
        let set: BufferSet = sizes.iter().map(|&size| buft.alloc(size)).collect::<Result<_>>()?;
        set.iter().for_each(|buffer| buffer.set_usage(Usage::Compute));
        self.0[pool].insert(0, set);
        Ok(())
    }
}

/// `residents` are sorted.
fn is_inhabited(set: &BufferSet, residents: &[Site]) -> bool {
    set.iter().any(|buffer| residents.binary_search_by_key(&buffer.as_ptr().addr(), |site| site.buffer).is_ok())
}
