//! Works out where each tensor of a computation goes, and whether a later computation can use the same places.
//!
//! Each distinct tensor gets a slot, numbered in the order in which the steps first mention it. The list of mentions is
//! the shape of the computation: it alone decides the lifetimes, so any steps with that shape and no larger tensors can
//! use the plan. Checking that takes one pass and no hashing.

use super::space::{Block, Space};
use crate::backend::{BufferType, TensorMap, is_placed, reserve_entries};
use crate::error::Result;
use crate::ops;
use crate::sys::memory::{try_push, try_reserve, try_with_capacity};
use crate::tensor::{Op, TensorFlag, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The tensor holds data from before the computation starts.
    Leaf,
    /// The tensor is written now, from its sources.
    Node,
    /// The tensor is read now, by something that is not a node.
    Hold,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub tensor: TensorRef,
    pub role: Role,
    /// Which of the allocator's buffer types the tensor goes in.
    pub buffer: usize,
}

impl Step {
    /// The step for one of a graph's nodes. A parameter is listed among them, but nothing computes it.
    pub fn node(tensor: TensorRef, buffer: usize) -> Self {
        let is_given = tensor.op() == Op::None && tensor.sources().next().is_none();
        Self { tensor, role: if is_given { Role::Leaf } else { Role::Node }, buffer }
    }

    /// Shows `visit` each tensor that the step touches, a view after its base and the step's own tensor last, and whether
    /// it is read. Stops at the first error.
    #[inline(always)]
    fn mentions<E>(self, mut visit: impl FnMut(TensorRef, bool) -> Result<(), E>) -> Result<(), E> {
        let mut with_base = |tensor: TensorRef, is_read| {
            tensor.view_src().map_or(Ok(()), |base| visit(base, true))?;
            visit(tensor, is_read)
        };
        if self.role == Role::Node {
            self.tensor.sources().try_for_each(|source| with_base(source, true))?;
        }
        with_base(self.tensor, self.role == Role::Hold)
    }
}

/// The buffer types in use, each once, and which of them each of the caller's indices means.
pub struct Pools {
    pub types: Vec<BufferType>,
    pub of_buffer: Vec<usize>,
}

impl Pools {
    /// Whether a block of pool `offered` serves a tensor that is meant for `chosen`. Host memory is all alike.
    fn can_stand_in(&self, offered: usize, chosen: usize) -> bool {
        let (given, asked) = (self.types[offered], self.types[chosen]);
        offered == chosen || given.is_host() && asked.is_host() && given.alignment() >= asked.alignment()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mention {
    Slot(u32),
    /// A tensor that has its memory from start to end, so that it does not matter which one it is. A pipeline reads a
    /// different copy of its inputs each time.
    Permanent,
    EndOf(Role),
}

/// The flags that lengthen a tensor's life.
const LASTING: i32 = TensorFlag::Input as i32 | TensorFlag::Output as i32;

fn is_permanent(tensor: TensorRef) -> bool {
    tensor.flags() & LASTING == LASTING && tensor.view_src().is_none()
}

/// Whether `node` may be written over `source`, if nothing else needs that.
fn may_overwrite(node: TensorRef, source: TensorRef) -> bool {
    ops::def(node.op()).in_place && node.layout() == source.layout()
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// The pool that the caller chose.
    chosen_pool: usize,
    /// The pool that holds the block, which differs if that is inherited from another.
    pub pool: usize,
    /// `None` for a view, and for a tensor that came with memory.
    pub block: Option<Block>,
    is_view: bool,
    flags: i32,
    /// The slot whose block this one took over.
    heir_of: Option<u32>,
}

/// What planning needs to know about a slot's tensor.
struct Life {
    tensor: TensorRef,
    /// The slot that owns its memory.
    owner: usize,
    /// Whether it holds data before the first step.
    is_early: bool,
    is_read: bool,
    /// The last step that touches its memory; `None` once that is known to be kept for ever, or is given away.
    last_step: Option<usize>,
}

pub struct Plan {
    shape: Vec<Mention>,
    pub slots: Vec<Slot>,
    /// For each pool, the size of each of its buffers.
    pub chunks: Vec<Vec<usize>>,
}

impl Plan {
    pub fn new(steps: &[Step], pools: &Pools) -> Result<Self> {
        let mut plan = Self { shape: Vec::new(), slots: try_with_capacity(steps.len())?, chunks: Vec::new() };
        let mut lives = plan.trace(steps, pools)?;
        let mut spaces: Vec<_> = pools.types.iter().map(|buft| Space::new(buft.max_size())).collect();
        let Self { shape, slots, .. } = &mut plan;
        let wants_block = |slot: &Slot, life: &Life| !slot.is_view && slot.block.is_none() && !is_placed(life.tensor);

        for (slot, life) in slots.iter_mut().zip(&lives).filter(|(slot, life)| life.is_early && wants_block(slot, life))
        {
            slot.block = Some(spaces[slot.pool].take(pools.types[slot.pool].padded_size(life.tensor)?)?);
        }
        for (now, mentions) in shape.split(|mention| matches!(mention, Mention::EndOf(_))).enumerate() {
            let touched = || mentions.iter().filter_map(|&mention| mention.slot());
            if let Some(own) = mentions.last().and_then(|mention| mention.slot())
                && wants_block(&slots[own], &lives[own])
            {
                let (node, pool) = (lives[own].tensor, slots[own].pool);
                let size = pools.types[pool].padded_size(node)?;
                // A source that is mentioned twice is also read through a view, perhaps in another order.
                let is_spare = |&source: &usize| {
                    lives[source].last_step == Some(now)
                        && pools.can_stand_in(slots[source].pool, pool)
                        && slots[source].block.is_some_and(|block| block.size >= size)
                        && may_overwrite(node, lives[source].tensor)
                        && node.sources().any(|direct| direct == lives[source].tensor)
                        && touched().filter(|&other| other == source).count() == 1
                };
                let spare = touched().find(is_spare);
                slots[own].heir_of = spare.map(|source| source as u32);
                slots[own].block = match spare {
                    Some(source) => {
                        lives[source].last_step = None;
                        slots[own].pool = slots[source].pool;
                        slots[source].block
                    }
                    None => Some(spaces[pool].take(size)?),
                };
            }
            for done in touched() {
                if let (Some(_), Some(block)) = (lives[done].last_step.take_if(|last| *last == now), slots[done].block)
                {
                    spaces[slots[done].pool].give_back(block);
                }
            }
        }
        plan.chunks = spaces.iter().map(Space::peaks).collect();
        Ok(plan)
    }

    /// Records the shape and the slots, and finds how long each tensor lives.
    fn trace(&mut self, steps: &[Step], pools: &Pools) -> Result<Vec<Life>> {
        let (mut numbers, mut lives) = (TensorMap::<u32>::default(), try_with_capacity::<Life>(steps.len())?);
        reserve_entries(&mut numbers, steps.len())?;
        try_reserve(&mut self.shape, 4 * steps.len())?;
        for (now, &step) in steps.iter().enumerate() {
            step.mentions(|tensor, is_read| {
                reserve_entries(&mut numbers, 1)?;
                let next = u32::try_from(lives.len()).map_err(|_| error!("the graph has too many tensors"))?;
                let number = *numbers.entry(tensor).or_insert(next);
                if number == next {
                    let (pool, flags) = (pools.of_buffer[step.buffer], tensor.checked()?.flags() & LASTING);
                    let owner = numbers[&tensor.base()] as usize;
                    let is_early = is_read || step.role != Role::Node || tensor.has(TensorFlag::Input);
                    let is_view = tensor.view_src().is_some();
                    try_push(
                        &mut self.slots,
                        Slot { chosen_pool: pool, pool, block: None, is_view, flags, heir_of: None },
                    )?;
                    try_push(&mut lives, Life { tensor, owner, is_early, is_read, last_step: None })?;
                }
                let life = &mut lives[number as usize];
                (life.is_read, life.last_step) = (life.is_read || is_read, Some(now));
                let is_anonymous = number != next && is_permanent(tensor);
                try_push(&mut self.shape, if is_anonymous { Mention::Permanent } else { Mention::Slot(number) })
            })?;
            try_push(&mut self.shape, Mention::EndOf(step.role))?;
        }
        // What no step reads must be meant for the caller, as an output is.
        for slot in 0..lives.len() {
            let Life { tensor, owner, is_read, .. } = lives[slot];
            if !is_read || tensor.has(TensorFlag::Output) {
                lives[owner].last_step = None;
            }
        }
        Ok(lives)
    }

    /// Whether `steps` can use this plan. If so, `tensors` holds the tensor of each slot.
    pub fn bind(&self, steps: &[Step], pools: &Pools, tensors: &mut Vec<TensorRef>) -> Result<bool> {
        tensors.clear();
        try_reserve(tensors, self.slots.len())?;
        let mut shape = self.shape.iter().copied();
        let all_match = steps.iter().all(|&step| {
            let matched = step.mentions(|tensor, _| {
                let matches = match shape.next() {
                    Some(Mention::Slot(number)) if number as usize == tensors.len() => {
                        tensors.push(tensor);
                        self.slots[number as usize].suits(tensor, pools.of_buffer[step.buffer], pools, tensors)
                    }
                    Some(Mention::Slot(number)) => tensors[number as usize] == tensor,
                    Some(Mention::Permanent) => is_permanent(tensor),
                    _ => false,
                };
                matches.then_some(()).ok_or(())
            });
            matched.is_ok() && shape.next() == Some(Mention::EndOf(step.role))
        });
        Ok(all_match && shape.next().is_none())
    }
}

impl Mention {
    fn slot(self) -> Option<usize> {
        if let Self::Slot(number) = self { Some(number as usize) } else { None }
    }
}

impl Slot {
    /// `bound` holds the tensors of the earlier slots.
    #[inline]
    fn suits(&self, tensor: TensorRef, pool: usize, pools: &Pools, bound: &[TensorRef]) -> bool {
        let lasts_enough = tensor.flags() & LASTING & !self.flags == 0;
        if self.is_view || tensor.view_src().is_some() {
            return self.is_view == tensor.view_src().is_some() && lasts_enough;
        }
        is_placed(tensor)
            || lasts_enough
                && pool == self.chosen_pool
                && self.block.is_some_and(|block| pools.types[self.pool].alloc_size(tensor) <= block.size)
                && self.heir_of.is_none_or(|source| may_overwrite(tensor, bound[source as usize]))
    }
}
