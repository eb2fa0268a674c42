//! Owns the buffers that a plan needs, and puts tensors in them.

use super::memory::Memory;
use super::plan::{Moment, Plan, Pools};
use crate::backend::{Buffer, BufferType, init_view, is_placed};
use crate::error::Result;
use crate::tensor::TensorRef;

pub struct Allocator {
    pools: Pools,
    memory: Memory,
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
        let memory = Memory::new(types.len());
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
        self.counted_pool(buffer).map_or(0, |pool| self.memory.size(pool))
    }

    /// The bytes that `moments` need of each type. Nothing is allocated or changed.
    pub fn measure(&self, moments: &[Moment]) -> Result<Vec<usize>> {
        let plan = Plan::new(moments, &self.pools, &self.memory)?;
        let total = |pool: usize| plan.chunks[pool].iter().fold(0, |total: usize, &size| total.saturating_add(size));
        Ok((0..self.buffer_count()).map(|buffer| self.counted_pool(buffer).map_or(0, total)).collect())
    }

    /// Plans for `moments`, and replaces the buffers that are too small.
    pub fn reserve(&mut self, moments: &[Moment]) -> Result<()> {
        self.adopt(Plan::new(moments, &self.pools, &self.memory)?)
    }

    /// Plans for `moments` only if the present buffers are large enough, and returns whether they are.
    pub fn replan_in_place(&mut self, moments: &[Moment]) -> Result<bool> {
        let plan = Plan::new(moments, &self.pools, &self.memory)?;
        let fits =
            plan.chunks.iter().enumerate().all(|(pool, sizes)| self.memory.has_room(pool, sizes, &plan.residents));
        if fits {
            self.adopt(plan)?;
        }
        Ok(fits)
    }

    fn adopt(&mut self, plan: Plan) -> Result<()> {
        self.plan = None;
        for (pool, sizes) in plan.chunks.iter().enumerate() {
            self.memory.provide(pool, self.pools.types[pool], sizes, &plan.residents)?;
        }
        self.plan = Some(plan);
        Ok(())
    }

    /// Gives the tensors of `moments` their memory, if the present plan suits them. Returns whether it does.
    pub fn try_assign(&mut self, moments: &[Moment]) -> Result<bool> {
        let Some(plan) = &self.plan else { return Ok(false) };
        if !plan.bind(moments, &self.pools, &self.memory, &mut self.bound)? {
            return Ok(false);
        }
        self.memory.reset();
        // Slots are in the order of first mention, so a buffer sets up each tensor after its base and its sources.
        for (slot, &tensor) in plan.slots.iter().zip(&self.bound) {
            if tensor.view_src().is_some() {
                if tensor.buffer().is_null() && Buffer::of(tensor).is_some() {
                    init_view(tensor)?;
                }
            } else if let Some(extent) = slot.extent.filter(|_| !is_placed(tensor)) {
                self.memory.buffer_of(slot.pool, extent).place(tensor, extent.offset)?;
            }
        }
        Ok(true)
    }

    /// [`Self::reserve`], then [`Self::try_assign`].
    pub fn reserve_and_assign(&mut self, moments: &[Moment]) -> Result<()> {
        self.reserve(moments)?;
        ensure!(self.try_assign(moments)?, Unsupported: "a buffer type gave two different sizes for one tensor");
        Ok(())
    }
}
