//! Owns the buffers that a plan needs, and puts tensors in them.

use super::plan::{Plan, Pools, Step};
use crate::backend::{Buffer, BufferType, OwnedBuffer, Usage, init_view, is_placed};
use crate::error::Result;
use crate::tensor::TensorRef;

pub struct Allocator {
    pools: Pools,
    /// The buffers of each pool.
    memory: Vec<Vec<OwnedBuffer>>,
    /// The buffers are large enough for it.
    plan: Option<Plan>,
    /// The tensor of each slot; kept only for its capacity.
    bound: Vec<TensorRef>,
}

impl Allocator {
    /// Steps name these types by index. A type that is listed twice has one set of buffers.
    pub fn new(buffer_types: &[BufferType]) -> Self {
        let mut types = Vec::new();
        let mut pool_of = |&buft: &BufferType| {
            types.iter().position(|&known| known == buft).unwrap_or_else(|| {
                types.push(buft);
                types.len() - 1
            })
        };
        let of_buffer = buffer_types.iter().map(&mut pool_of).collect();
        let memory = types.iter().map(|_| Vec::new()).collect();
        Self { pools: Pools { types, of_buffer }, memory, plan: None, bound: Vec::new() }
    }

    pub fn buffer_count(&self) -> usize {
        self.pools.of_buffer.len()
    }

    /// The pool of an index, unless an earlier index has it too: shared memory is counted once.
    fn counted_pool(&self, buffer: usize) -> Option<usize> {
        let pool = self.pools.of_buffer[buffer];
        (!self.pools.of_buffer[..buffer].contains(&pool)).then_some(pool)
    }

    /// The bytes that are allocated for the type at this index.
    pub fn buffer_size(&self, buffer: usize) -> usize {
        self.counted_pool(buffer).map_or(0, |pool| self.memory[pool].iter().map(|chunk| chunk.size()).sum())
    }

    /// The bytes that `steps` need of each type. Nothing is allocated or changed.
    pub fn measure(&self, steps: &[Step]) -> Result<Vec<usize>> {
        let plan = Plan::new(steps, &self.pools)?;
        let total = |pool: usize| plan.chunks[pool].iter().fold(0, |total: usize, &size| total.saturating_add(size));
        Ok((0..self.buffer_count()).map(|buffer| self.counted_pool(buffer).map_or(0, total)).collect())
    }

    /// Plans for `steps`, and replaces the buffers that are too small.
    pub fn reserve(&mut self, steps: &[Step]) -> Result<()> {
        self.plan = None;
        let plan = Plan::new(steps, &self.pools)?;
        for (pool, sizes) in plan.chunks.iter().enumerate() {
            if !self.has_room(pool, sizes) {
                // The old buffers go first, so that the device never holds both.
                self.memory[pool].clear();
                self.memory[pool] =
                    sizes.iter().map(|&size| self.pools.types[pool].alloc(size)).collect::<Result<_>>()?;
                self.memory[pool].iter().for_each(|chunk| chunk.set_usage(Usage::Compute));
            }
        }
        self.plan = Some(plan);
        Ok(())
    }

    /// Plans for `steps` only if the present buffers are large enough, and returns whether they are.
    pub fn replan_in_place(&mut self, steps: &[Step]) -> Result<bool> {
        let plan = Plan::new(steps, &self.pools)?;
        let fits = plan.chunks.iter().enumerate().all(|(pool, sizes)| self.has_room(pool, sizes));
        if fits {
            self.plan = Some(plan);
        }
        Ok(fits)
    }

    fn has_room(&self, pool: usize, sizes: &[usize]) -> bool {
        let chunks = &self.memory[pool];
        sizes.len() <= chunks.len() && sizes.iter().zip(chunks).all(|(&size, chunk)| size <= chunk.size())
    }

    /// Gives the tensors of `steps` their memory, if the present plan suits them. Returns whether it does.
    pub fn try_assign(&mut self, steps: &[Step]) -> Result<bool> {
        let Some(plan) = &self.plan else { return Ok(false) };
        if !plan.bind(steps, &self.pools, &mut self.bound)? {
            return Ok(false);
        }
        self.memory.iter().flatten().for_each(|chunk| chunk.reset());
        // Slots are in the order of first mention, so a buffer sets up each tensor after its base and its sources.
        for (slot, &tensor) in plan.slots.iter().zip(&self.bound) {
            if tensor.view_src().is_some() {
                if tensor.buffer().is_null() && Buffer::of(tensor).is_some() {
                    init_view(tensor)?;
                }
            } else if let Some(block) = slot.block.filter(|_| !is_placed(tensor)) {
                self.memory[slot.pool][block.chunk].place(tensor, block.offset)?;
            }
        }
        Ok(true)
    }

    /// [`Self::reserve`], then [`Self::try_assign`].
    pub fn reserve_and_assign(&mut self, steps: &[Step]) -> Result<()> {
        self.reserve(steps)?;
        ensure!(self.try_assign(steps)?, Unsupported: "a buffer type gave two different sizes for one tensor");
        Ok(())
    }
}
