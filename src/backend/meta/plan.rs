//! Turns a graph into a graph for each member, cut into stages wherever data must move between them.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::sync::Arc;

use super::device::Group;
use super::placement::Placement;
use super::rules::{Sharing, choose, operands, serves};
use super::scratch::Scratch;
use super::shards::{Shards, attached_view};
use super::store::Store;
use crate::backend::{Buffer, TensorMap};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::{Graph, GraphRef};
use crate::log::{self, Level};
use crate::ops;
use crate::tensor::{Context, MAX_SRC, Op, TensorFlag, TensorRef};

pub enum Action {
    /// Each member computes its nodes.
    Compute(Vec<Graph>),
    /// Reads a tensor through the host, and gives each member a copy.
    Gather(TensorRef, Arc<Shards>),
    Sum(Sum),
}

/// Adds up the terms of a tensor on the first member that has one, which then passes the sum on. Every member thus gets
/// the same bits.
pub struct Sum {
    pub shards: Arc<Shards>,
    pub root: usize,
    /// The other members with a term, and where on the root each goes.
    pub arrivals: Vec<(usize, TensorRef)>,
    pub additions: GraphRef,
}

pub struct Plan {
    pub actions: Vec<Action>,
    /// The results that are not mirrored, for their buffers to record.
    pub results: Vec<(TensorRef, Placement)>,
    pub n_nodes: usize,
    /// What the members' graphs point to.
    arena: Context,
    kept: Vec<Arc<Shards>>,
}

/// A member's scratch memory. A term may arrive while the member still reads a gathered tensor, so they lie apart.
pub struct Room {
    pub gathered: Scratch,
    pub arrivals: Scratch,
}

struct Planner<'a> {
    group: &'a Group,
    graph: GraphRef,
    rooms: &'a mut [Room],
    plan: Plan,
    /// Each member's nodes, and how many of them earlier stages have taken.
    lanes: Vec<(GraphRef, usize)>,
    known: TensorMap<Option<Arc<Shards>>>,
    /// Tensors that so far exist only as terms, and the members that hold those. Linear ops can work on the terms,
    /// which saves sums: a mixture of experts then needs one, of its weighted total.
    pending: TensorMap<u32>,
    /// Tensors that someone may read after the graph, or that nothing in it reads.
    visible: HashSet<TensorRef>,
}

impl Plan {
    pub fn new(group: &Group, graph: GraphRef, rooms: &mut [Room]) -> Result<Self> {
        let (arena, n_nodes) = (Context::growing(true)?, graph.n_nodes());
        let lanes = rooms.iter().map(|_| Ok((GraphRef::new(&arena, n_nodes, false)?, 0))).collect::<Result<_>>()?;
        let plan = Self { actions: Vec::new(), results: Vec::new(), n_nodes, arena, kept: Vec::new() };
        let (known, pending) = Default::default();
        let mut planner = Planner { group, graph, rooms, plan, lanes, known, pending, visible: visible(graph) };
        for node in graph.nodes().filter(|node| node.has(TensorFlag::Compute) && !node.is_empty()) {
            let added = if node.op().is_empty() { planner.add_view(node) } else { planner.add_node(node) };
            added.map_err(|error| error.context(format_args!("{} {node}", ops::describe(node).to_string_lossy())))?;
        }
        planner.end_stage();
        Ok(planner.plan)
    }
}

fn visible(graph: GraphRef) -> HashSet<TensorRef> {
    let mut uses = TensorMap::<i32>::default();
    graph.nodes().flat_map(TensorRef::sources).for_each(|source| *uses.entry(source).or_default() += 1);
    let is_enclosed = |node: TensorRef| {
        !node.has(TensorFlag::Output) && uses.get(&node).is_some_and(|&uses| Some(uses) == graph.use_count(node))
    };
    // An eval callback reads the sources of the last node.
    let last_sources = graph.nodes().next_back().into_iter().flat_map(TensorRef::sources);
    graph.nodes().filter(|&node| !is_enclosed(node)).chain(last_sources).map(TensorRef::base).collect()
}

impl Planner<'_> {
    fn store<'s>(&self, tensor: TensorRef) -> Option<&'s Store> {
        Store::of(tensor).filter(|store| store.group().members == self.group.members)
    }

    fn keep(&mut self, shards: impl Into<Arc<Shards>>) -> Arc<Shards> {
        let shards = shards.into();
        self.plan.kept.push(shards.clone());
        shards
    }

    /// `None` for a tensor that the members cannot use as it lies.
    fn shards(&mut self, tensor: TensorRef) -> Result<Option<Arc<Shards>>> {
        if let Some(known) = self.known.get(&tensor) {
            return Ok(known.clone());
        }
        let shards = match (self.store(tensor).filter(|_| !tensor.is_empty()), tensor.view_src()) {
            (None, _) => None,
            (Some(store), None) => Some(store.shards(tensor)?),
            (Some(_), Some(base)) => {
                self.shards(base)?.map(|base| base.view(tensor)).transpose()?.flatten().map(Arc::new)
            }
        };
        let shards = shards.map(|shards| self.keep(shards));
        self.known.insert(tensor, shards.clone());
        Ok(shards)
    }

    /// Makes `shard` a node of `member`'s graph, with the op of `node`.
    fn emit(&mut self, member: usize, shard: TensorRef, node: TensorRef) -> Result<()> {
        shard.copy_op_from(node);
        shard.mark(TensorFlag::Compute);
        let lane = self.lanes[member].0;
        // A stage's counts are trusted. Zero keeps a result from being fused away.
        let uses = self.graph.use_count(node).filter(|_| self.graph.has_exact_use_counts());
        lane.set_slot_uses(lane.visited().insert(shard)?.0, uses.unwrap_or(0));
        lane.push_node(shard)
    }

    fn end_stage(&mut self) {
        if self.lanes.iter().any(|(lane, taken)| lane.n_nodes() > *taken) {
            let rest = |(lane, taken): &mut (GraphRef, usize)| {
                let mut stage = lane.slice(std::mem::replace(taken, lane.n_nodes())..lane.n_nodes());
                stage.handle().vouch_for_use_counts();
                stage
            };
            self.plan.actions.push(Action::Compute(self.lanes.iter_mut().map(rest).collect()));
        }
    }

    /// There is nothing to compute, but members match runs of nodes that include views when they fuse.
    fn add_view(&mut self, node: TensorRef) -> Result<()> {
        let (Some(source), Some(_)) = (node.src(0), node.view_src()) else { return Ok(()) };
        let (Some(shards), source) = (self.shards(node)?, self.shards(source)?) else { return Ok(()) };
        for (member, shard) in shards.iter() {
            shard.set_src(0, source.as_ref().and_then(|source| source.on(member)).or(shard.view_src()));
            self.emit(member, shard, node)?;
        }
        Ok(())
    }

    fn add_node(&mut self, node: TensorRef) -> Result<()> {
        let store =
            self.store(node).ok_or_else(|| error!("it is not in a buffer of {}", self.group.name.to_string_lossy()))?;
        let target = self.target(node, store)?;
        let mut sources: [Option<Arc<Shards>>; MAX_SRC] = Default::default();
        for (slot, source) in operands(node) {
            sources[slot] = self.shards(source.checked()?)?;
        }
        let held = sources.each_ref().map(|source| source.as_ref().map(|source| &source.placement));
        let passed_on = self.passes_terms(node, &held).filter(|_| target.is_none());
        let sharing = match passed_on {
            Some(members) => Sharing::of_terms(members),
            None => {
                node.sources().chain([node]).try_for_each(|tensor| self.sum_terms(tensor.base()))?;
                let sums_shares = sources[0].as_ref().is_some_and(|source| source.splits_rows);
                choose(node, &held, target.as_ref().map(|target| &target.placement), sums_shares)?
            }
        };

        self.rooms.iter_mut().for_each(|room| room.gathered.rewind());
        let is_settled = target.is_some();
        for (slot, source) in operands(node) {
            let is_overwritten = !is_settled && (Buffer::of(source), source.data()) == (Buffer::of(node), node.data());
            sources[slot] = Some(self.supply(source, sources[slot].clone(), &sharing.wanted[slot], is_overwritten)?);
        }
        let result = match target {
            Some(target) => target,
            None => self.keep(store.place(node, Shards::unplaced(node, sharing.result.clone(), self.lanes.len())?)?),
        };
        self.known.insert(node, Some(result.clone()));
        if !is_settled && sharing.result != Placement::Mirrored {
            self.plan.results.push((node, sharing.result));
        }

        let members = sharing.terms.unwrap_or(u32::MAX);
        for (member, shard) in result.iter().filter(|(member, _)| members >> member & 1 == 1) {
            let operand = |slot: usize| {
                node.src(slot).and(sources[slot].as_ref().map_or(Some(shard), |source| source.on(member)))
            };
            // A bias joins only the first of the terms; the others pass through.
            let is_copy = passed_on.is_some() && node.op() == Op::AddId && member != members.trailing_zeros() as usize;
            (0..if is_copy { 1 } else { MAX_SRC }).for_each(|slot| shard.set_src(slot, operand(slot)));
            self.emit(member, shard, node)?;
            if is_copy {
                shard.set_op(if operand(0).map(TensorRef::data) == Some(shard.data()) { Op::None } else { Op::Dup });
            }
            // These two have strides in their parameters.
            let keeps_meaning = !matches!(node.op(), Op::Acc | Op::Set) || shard.layout() == node.layout();
            let device = self.group.members[member];
            ensure!(keeps_meaning && device.supports_op(shard), Unsupported: "{device} cannot compute its part, {shard}");
        }
        if let Some(members) = sharing.terms {
            self.pending.insert(node, members);
            if is_settled || self.visible.contains(&node) {
                self.sum_terms(node)?;
            }
        }
        Ok(())
    }

    /// The shards of a result whose memory is already settled: that of another tensor, or that the client allocated.
    fn target(&mut self, node: TensorRef, store: &Store) -> Result<Option<Arc<Shards>>> {
        let owner = if node.view_src().is_some() { self.shards(node.base())? } else { store.settled(node) };
        let Some(owner) = owner.map(|owner| self.keep(owner)) else { return Ok(None) };
        let shards =
            owner.view(node)?.ok_or_else(|| error!(Unsupported: "it writes across the parts of {}", node.base()))?;
        Ok(Some(self.keep(shards)))
    }

    /// If `node` is linear in the terms that it reads, and their only reader, the members that hold them.
    fn passes_terms(&self, node: TensorRef, held: &[Option<&Placement>; MAX_SRC]) -> Option<u32> {
        let terms = |slot: usize| self.pending.get(&node.src(slot)?.base()).copied();
        let members = terms(0).filter(|_| node.dtype() == Type::F32)?;
        let is_linear = match node.op() {
            Op::Mul | Op::AddId => terms(1).is_none(),
            Op::Add => terms(1) == Some(members),
            _ => false,
        };
        let is_usable = |(slot, source)| {
            held[slot] == Some(&Placement::Mirrored)
                && (terms(slot).is_none() || self.graph.use_count(source) == Some(1))
        };
        (is_linear && operands(node).all(is_usable)).then_some(members)
    }

    /// The shards of `source` in the placement that a node wants. The allocator may have put the node's result on the
    /// source, which is safe only while their elements coincide.
    fn supply(
        &mut self,
        source: TensorRef,
        held: Option<Arc<Shards>>,
        wanted: &Placement,
        is_overwritten: bool,
    ) -> Result<Arc<Shards>> {
        let usable = held.filter(|held| {
            let would_shift = matches!(wanted, Placement::Split(_)) && held.placement != *wanted;
            serves(Some(&held.placement), wanted, source) && !(would_shift && is_overwritten)
        });
        let shards = usable.map_or_else(|| self.gather(source), Ok)?;
        Ok(match wanted {
            Placement::Split(cut) if shards.placement == Placement::Mirrored => self.keep(shards.slices(source, cut)?),
            _ => shards,
        })
    }

    fn gather(&mut self, source: TensorRef) -> Result<Arc<Shards>> {
        let copies = self.keep(Shards::unplaced(source, Placement::Mirrored, self.lanes.len())?);
        copies.iter().try_for_each(|(member, copy)| self.rooms[member].gathered.place(copy))?;
        if !source.is_empty() {
            log::line(
                Level::Debug,
                format_args!("{}: gathering {source} through the host", self.group.name.to_string_lossy()),
            );
            self.end_stage();
            self.plan.actions.push(Action::Gather(source, copies.clone()));
        }
        Ok(copies)
    }

    /// Makes `tensor` mirrored, if it exists only as terms.
    fn sum_terms(&mut self, tensor: TensorRef) -> Result<()> {
        let Some(members) = self.pending.remove(&tensor) else { return Ok(()) };
        let root = members.trailing_zeros() as usize;
        let shards = self.shards(tensor)?.ok_or_else(|| error!("{tensor} has no parts"))?;
        let total = shards.on(root).ok_or_else(|| error!("{tensor} has no part on device {root}"))?;
        let (arena, room) = (&self.plan.arena, &mut self.rooms[root].arrivals);
        let (additions, mut arrivals) = (GraphRef::new(arena, self.lanes.len(), false)?, Vec::new());
        room.rewind();
        for member in (root + 1..self.lanes.len()).filter(|member| members >> member & 1 == 1) {
            let term = arena.new_tensor(total.dtype(), total.shape())?;
            room.place(term)?;
            let addition = attached_view(arena, total, total.layout(), 0)?;
            addition.set_op(Op::Add);
            // A leaf, so that a member that follows sources does not meet the earlier stages.
            addition.set_src(0, Some(attached_view(arena, total, total.layout(), 0)?));
            addition.set_src(1, Some(term));
            addition.mark(TensorFlag::Compute);
            additions.push_node(addition)?;
            arrivals.push((member, term));
        }
        if self.lanes.len() > 1 {
            self.end_stage();
            self.plan.actions.push(Action::Sum(Sum { shards, root, arrivals, additions }));
        }
        Ok(())
    }
}
