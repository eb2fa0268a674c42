//! Works out where each tensor of a computation goes, and whether a later computation can use the same places.
//!
//! Each distinct tensor gets a slot, numbered in the order in which the moments first mention it. The list of mentions is
//! the shape of the computation: it alone decides the lifetimes, so any moments with that shape and no larger tensors can
//! use the plan. Checking that takes one pass and no hashing.

use std::collections::BTreeMap;

use super::memory::{Memory, Site};
use super::space::{Extent, Space};
use crate::backend::{Buffer, BufferType, TensorMap, is_placed, reserve_entries};
use crate::error::Result;
use crate::ops;
use crate::sys::memory::{try_collect, try_push, try_reserve, try_with_capacity};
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

/// One point in the course of a computation, at which something happens to a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub tensor: TensorRef,
    pub role: Role,
    /// Which of the allocator's buffer types the tensor goes in.
    pub buffer: usize,
}

impl Moment {
    /// The moment for one of a graph's nodes. A parameter is listed among them, but nothing computes it.
    pub fn node(tensor: TensorRef, buffer: usize) -> Self {
        let is_given = tensor.op() == Op::None && tensor.sources().next().is_none();
        Self { tensor, role: if is_given { Role::Leaf } else { Role::Node }, buffer }
    }

    /// Shows `visit` each tensor that the moment touches, a view after its base and the moment's own tensor last, and whether
    /// it is read. Stops at the first error.
    #[inline(always)]
    fn mentions<E>(self, mut visit: impl FnMut(TensorRef, bool) -> Result<(), E>) -> Result<(), E> {
        let mut with_base = |tensor: TensorRef, is_read| {
            tensor.view_src().map_or(Ok(()), |base| visit(base, true))?;
            visit(tensor, is_read)
        };
        if self.role == Role::Node {
            // A cast names itself as its destination, which is no reason to keep it from the start.
            let mut others = self.tensor.sources().filter(|&source| source != self.tensor);
            others.try_for_each(|source| with_base(source, true))?;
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
    /// Whether an extent of pool `offered` serves a tensor that is meant for `chosen`. Host memory is all alike.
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

/// The flags of a tensor that is needed after the last moment. Training reads its losses, and its parameters again.
const KEPT: i32 = TensorFlag::Output as i32 | TensorFlag::Param as i32 | TensorFlag::Loss as i32;
/// The flags that lengthen a tensor's life.
const LASTING: i32 = TensorFlag::Input as i32 | KEPT;

fn is_permanent(tensor: TensorRef) -> bool {
    tensor.has(TensorFlag::Input) && tensor.has(TensorFlag::Output) && tensor.view_src().is_none()
}

/// Whether `node` may be written over `source`, if nothing else needs that.
fn may_overwrite(node: TensorRef, source: TensorRef) -> bool {
    ops::def(node.op()).in_place && node.layout() == source.layout()
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// The pool that the caller chose.
    chosen_pool: usize,
    /// The pool that holds the extent, which differs if that is inherited from another.
    pub pool: usize,
    /// `None` for a view, and for a tensor that came with memory.
    pub extent: Option<Extent>,
    /// Where an earlier allocation has put the tensor, if one has.
    site: Option<Site>,
    is_view: bool,
    flags: i32,
    /// The slot whose extent this one took over.
    heir_of: Option<u32>,
}

/// What planning needs to know about a slot's tensor.
struct Life {
    tensor: TensorRef,
    /// The slot that owns its memory.
    owner: usize,
    /// Whether it holds data before the first moment.
    is_early: bool,
    is_read: bool,
    first_moment: usize,
    /// The last moment that touches its memory; `None` once that is known to be kept for ever, or is given away.
    last_moment: Option<usize>,
}

pub struct Plan {
    shape: Vec<Mention>,
    pub slots: Vec<Slot>,
    /// For each pool, the size of each of its buffers.
    pub chunks: Vec<Vec<usize>>,
    /// The sites of the slots, sorted.
    pub residents: Vec<Site>,
}

impl Plan {
    pub fn new(moments: &[Moment], pools: &Pools, memory: &Memory) -> Result<Self> {
        let slots = try_with_capacity(moments.len())?;
        let mut plan = Self { shape: Vec::new(), slots, chunks: Vec::new(), residents: Vec::new() };
        let mut lives = plan.trace(moments, pools, memory)?;
        plan.check_residents(&lives)?;
        plan.residents = try_collect(plan.slots.iter().filter_map(|slot| slot.site))?;
        plan.residents.sort_unstable();
        let mut spaces: Vec<_> = pools.types.iter().map(|buft| Space::new(buft.max_size())).collect();
        let Self { shape, slots, .. } = &mut plan;
        let wants_extent = |slot: &Slot, life: &Life| !slot.is_view && slot.extent.is_none() && !is_placed(life.tensor);

        for (slot, life) in
            slots.iter_mut().zip(&lives).filter(|(slot, life)| life.is_early && wants_extent(slot, life))
        {
            slot.extent = Some(spaces[slot.pool].take(pools.types[slot.pool].padded_size(life.tensor)?)?);
        }
        for (now, mentions) in shape.split(|mention| matches!(mention, Mention::EndOf(_))).enumerate() {
            let touched = || mentions.iter().filter_map(|&mention| mention.slot());
            if let Some(own) = mentions.last().and_then(|mention| mention.slot())
                && wants_extent(&slots[own], &lives[own])
            {
                let (node, pool) = (lives[own].tensor, slots[own].pool);
                let size = pools.types[pool].padded_size(node)?;
                // A source that is mentioned twice is also read through a view, perhaps in another order.
                let is_spare = |&source: &usize| {
                    lives[source].last_moment == Some(now)
                        && pools.can_stand_in(slots[source].pool, pool)
                        && slots[source].extent.is_some_and(|extent| extent.size >= size)
                        && may_overwrite(node, lives[source].tensor)
                        && node.sources().any(|direct| direct == lives[source].tensor)
                        && touched().filter(|&other| other == source).count() == 1
                };
                let spare = touched().find(is_spare);
                slots[own].heir_of = spare.map(|source| source as u32);
                slots[own].extent = match spare {
                    Some(source) => {
                        lives[source].last_moment = None;
                        slots[own].pool = slots[source].pool;
                        slots[source].extent
                    }
                    None => Some(spaces[pool].take(size)?),
                };
            }
            for done in touched() {
                if let (Some(_), Some(extent)) =
                    (lives[done].last_moment.take_if(|last| *last == now), slots[done].extent)
                {
                    spaces[slots[done].pool].give_back(extent);
                }
            }
        }
        plan.chunks = spaces.iter().map(Space::peaks).collect();
        Ok(plan)
    }

    /// Residents share memory as suited the graph that they were placed for. This one may need them for longer.
    fn check_residents(&self, lives: &[Life]) -> Result<()> {
        let residents = || self.slots.iter().zip(lives).filter_map(|(slot, life)| Some((slot.site?, life)));
        let in_order =
            residents().filter(|(_, life)| life.is_early).chain(residents().filter(|(_, life)| !life.is_early));
        // The last tensor to be written at each site. No two of these overlap.
        let mut written = BTreeMap::<Site, &Life>::new();
        for (site, life) in in_order.filter(|(site, _)| site.start < site.end) {
            while let Some((&old_site, old)) = written.range(..Site { start: site.end, end: 0, ..site }).next_back()
                && old_site.buffer == site.buffer
                && old_site.end > site.start
            {
                ensure!(
                    !life.is_early && old.last_moment.is_some_and(|last| last <= life.first_moment),
                    OutOfMemory: "an earlier allocation gave {} and {} the same memory, but this graph needs both at once; \
                        build them anew, or call ggml_set_output on {0} before it is first allocated",
                    old.tensor, life.tensor
                );
                written.remove(&old_site);
            }
            written.insert(site, life);
        }
        Ok(())
    }

    /// Records the shape and the slots, and finds how long each tensor lives.
    fn trace(&mut self, moments: &[Moment], pools: &Pools, memory: &Memory) -> Result<Vec<Life>> {
        let (mut numbers, mut lives) = (TensorMap::<u32>::default(), try_with_capacity::<Life>(moments.len())?);
        reserve_entries(&mut numbers, moments.len())?;
        try_reserve(&mut self.shape, 4 * moments.len())?;
        for (now, &moment) in moments.iter().enumerate() {
            moment.mentions(|tensor, is_read| {
                reserve_entries(&mut numbers, 1)?;
                let next = u32::try_from(lives.len()).map_err(|_| error!("the graph has too many tensors"))?;
                let number = *numbers.entry(tensor).or_insert(next);
                if number == next {
                    let (pool, flags) = (pools.of_buffer[moment.buffer], tensor.checked()?.flags() & LASTING);
                    let owner = numbers[&tensor.base()] as usize;
                    let is_early = is_read || moment.role != Role::Node || tensor.has(TensorFlag::Input);
                    let is_view = tensor.view_src().is_some();
                    let site = (!is_view && memory.holds(tensor)).then(|| Site::of(tensor));
                    try_push(
                        &mut self.slots,
                        Slot { chosen_pool: pool, pool, extent: None, site, is_view, flags, heir_of: None },
                    )?;
                    try_push(
                        &mut lives,
                        Life { tensor, owner, is_early, is_read, first_moment: now, last_moment: None },
                    )?;
                }
                let life = &mut lives[number as usize];
                (life.is_read, life.last_moment) = (life.is_read || is_read, Some(now));
                let is_anonymous = number != next && is_permanent(tensor);
                try_push(&mut self.shape, if is_anonymous { Mention::Permanent } else { Mention::Slot(number) })
            })?;
            try_push(&mut self.shape, Mention::EndOf(moment.role))?;
        }
        // What no moment reads must be meant for the caller, as an output is.
        for slot in 0..lives.len() {
            let Life { tensor, owner, is_read, .. } = lives[slot];
            if !is_read || tensor.flags() & KEPT != 0 {
                lives[owner].last_moment = None;
            }
        }
        // After the parameter and its gradient come the optimizer's moments and settings, which serve every computation.
        let optimizers =
            moments.iter().filter(|moment| matches!(moment.tensor.op(), Op::OptStepAdamw | Op::OptStepSgd));
        for state in optimizers.flat_map(|moment| moment.tensor.sources().skip(2)) {
            if let Some(&slot) = numbers.get(&state.base()) {
                lives[slot as usize].last_moment = None;
            }
        }
        Ok(lives)
    }

    /// Whether `moments` can use this plan. If so, `tensors` holds the tensor of each slot.
    pub fn bind(
        &self,
        moments: &[Moment],
        pools: &Pools,
        memory: &Memory,
        tensors: &mut Vec<TensorRef>,
    ) -> Result<bool> {
        tensors.clear();
        try_reserve(tensors, self.slots.len())?;
        let mut shape = self.shape.iter().copied();
        let all_match = moments.iter().all(|&moment| {
            let matched = moment.mentions(|tensor, _| {
                let matches = match shape.next() {
                    Some(Mention::Slot(number)) if number as usize == tensors.len() => {
                        tensors.push(tensor);
                        self.slots[number as usize].suits(
                            tensor,
                            pools.of_buffer[moment.buffer],
                            pools,
                            memory,
                            tensors,
                        )
                    }
                    Some(Mention::Slot(number)) => tensors[number as usize] == tensor,
                    Some(Mention::Permanent) => is_permanent(tensor),
                    _ => false,
                };
                matches.then_some(()).ok_or(())
            });
            matched.is_ok() && shape.next() == Some(Mention::EndOf(moment.role))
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
    fn suits(&self, tensor: TensorRef, pool: usize, pools: &Pools, memory: &Memory, bound: &[TensorRef]) -> bool {
        let lasts_enough = tensor.flags() & LASTING & !self.flags == 0;
        if self.is_view || tensor.view_src().is_some() {
            return self.is_view == tensor.view_src().is_some() && lasts_enough;
        }
        if is_placed(tensor) && !memory.holds(tensor) {
            return true;
        }
        let Some(extent) = self.extent else { return lasts_enough && self.site == Some(Site::of(tensor)) };
        let lies_in_extent = || {
            let buffer = memory.buffer_of(self.pool, extent);
            Buffer::attached_to(tensor) == Some(buffer) && tensor.data() == buffer.base().wrapping_add(extent.offset)
        };
        lasts_enough
            && (if is_placed(tensor) { lies_in_extent() } else { pool == self.chosen_pool })
            && pools.types[self.pool].alloc_size(tensor) <= extent.size
            && self.heir_of.is_none_or(|source| may_overwrite(tensor, bound[source as usize]))
    }
}
