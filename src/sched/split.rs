//! Cuts a graph into runs of nodes on one lane, and points each node at copies of the sources that its lane cannot reach.

use std::cell::RefCell;
use std::ops::Range;

use super::assign::{Assignment, weight_buffer};
use super::{Lane, MAX_BACKENDS, PIPELINE_DEPTH, is_view_op};
use crate::alloc::{Moment, Role};
use crate::backend::{Buffer, TensorMap, Usage, is_placed, reserve_entries};
use crate::error::Result;
use crate::graph::{Graph, GraphRef, next_uid};
use crate::sys::memory::{try_push, try_reserve};
use crate::tensor::{Context, MAX_SRC, TensorFlag, TensorRef};

/// Which of a pipeline's copies of the inputs a graph uses. Without a pipeline there is one.
#[derive(Clone, Copy)]
pub struct Stage {
    pub index: usize,
    pub count: usize,
}

/// A copy that is made before a split runs.
pub struct Transfer {
    pub source: TensorRef,
    pub target: TensorRef,
    /// The lane that writes the source.
    pub producer: usize,
    /// False if only nodes that are not computed read it. It is still allocated, so that the plan does not vary.
    pub is_needed: bool,
    /// Whether the split before runs on the producer and leaves the source alone, so that the copy can go ahead of it.
    pub can_go_early: bool,
}

pub struct Split {
    pub lane: usize,
    pub nodes: Range<usize>,
    pub transfers: Range<usize>,
    pub graph: RefCell<Graph>,
}

/// A graph's splits. The vectors and tables keep their capacity from one graph to the next.
pub struct Splits {
    pub list: Vec<Split>,
    pub transfers: Vec<Transfer>,
    /// What the allocator must serve.
    pub moments: Vec<Moment>,
    /// The graph that was split, and the `uid` that it was given.
    origin: Option<(GraphRef, u64)>,
    /// Holds the copies.
    ctx: Context,
    /// For each source, its transfer to each lane.
    transfer_of: TensorMap<[Option<u32>; MAX_BACKENDS]>,
    /// The last split that writes to each tensor, on the lanes that can queue a download.
    last_writer: TensorMap<usize>,
}

impl Splits {
    pub fn new() -> Result<Self> {
        Ok(Self {
            list: Vec::new(),
            transfers: Vec::new(),
            moments: Vec::new(),
            origin: None,
            ctx: Context::growing(true)?,
            transfer_of: TensorMap::default(),
            last_writer: TensorMap::default(),
        })
    }

    pub fn node_count(&self) -> usize {
        self.list.last().map_or(0, |split| split.nodes.end)
    }

    /// Whether `graph` has the nodes that were split.
    pub fn are_of(&self, graph: GraphRef) -> bool {
        let same_nodes = |split: &Split| {
            split.graph.borrow_mut().handle().nodes().eq(split.nodes.clone().map(|index| graph.node(index)))
        };
        graph.n_nodes() == self.node_count()
            && (self.origin == Some((graph, graph.uid())) || self.list.iter().all(same_nodes))
    }

    /// If `graph` is the one that was split, points its nodes back at their own sources, so that it can be split again.
    pub fn restore(&self, graph: GraphRef) -> Result<()> {
        if self.transfers.is_empty() || self.origin != Some((graph, graph.uid())) {
            return Ok(());
        }
        let mut originals = TensorMap::default();
        reserve_entries(&mut originals, self.transfers.len())?;
        originals.extend(self.transfers.iter().map(|transfer| (transfer.target, transfer.source)));
        for node in graph.nodes() {
            for index in 0..MAX_SRC {
                if let Some(&original) = node.src(index).and_then(|source| originals.get(&source)) {
                    node.set_src(index, Some(original));
                }
            }
        }
        Ok(())
    }

    /// Splits `graph`, all of whose tensors have a lane.
    pub fn rebuild(&mut self, lanes: &[Lane], assignment: &Assignment, graph: GraphRef, stage: Stage) -> Result<()> {
        self.list.clear();
        self.transfers.clear();
        self.moments.clear();
        self.transfer_of.clear();
        self.last_writer.clear();
        self.ctx.reset();
        graph.set_uid(next_uid());
        self.origin = Some((graph, graph.uid()));
        try_reserve(&mut self.moments, graph.n_leafs() + graph.n_nodes())?;

        let lane_of = |tensor| if lanes.len() == 1 { 0 } else { assignment.get(tensor).unwrap_or(lanes.len() - 1) };
        for leaf in graph.leafs() {
            let lane = lane_of(leaf);
            let is_ours =
                || !is_placed(leaf) || Buffer::of(leaf).is_some_and(|buffer| buffer.usage() == Usage::Compute);
            if stage.count > 1 && leaf.has(TensorFlag::Input) && leaf.view_src().is_none() && is_ours() {
                self.add_ring(lanes, lane, leaf, leaf, stage)?;
            } else {
                try_push(&mut self.moments, Moment { tensor: leaf, role: Role::Leaf, buffer: lane })?;
            }
        }

        let first_op = graph.nodes().find(|&node| !is_view_op(node));
        self.open(graph, first_op.map_or(lanes.len() - 1, lane_of), 0)?;
        if lanes.len() > 1 {
            for (index, node) in graph.nodes().enumerate().filter(|&(_, node)| !is_view_op(node)) {
                let (lane, current) = (lane_of(node), self.list[self.list.len() - 1].lane);
                // A weight that must be uploaded starts a split, so that it can take the memory of the one before.
                let is_upload = |source| weight_buffer(source).is_some() && !assignment.reaches(lanes, lane, source);
                if lane != current || Some(node) != first_op && node.sources().any(is_upload) {
                    self.close(graph, index);
                    self.open(graph, lane, index)?;
                }
                self.redirect(lanes, assignment, node, stage)?;
            }
        }
        self.close(graph, graph.n_nodes());
        self.list_moments(graph, lanes, stage, lane_of)
    }

    fn open(&mut self, graph: GraphRef, lane: usize, start: usize) -> Result<()> {
        let transfers = self.transfers.len()..self.transfers.len();
        try_push(
            &mut self.list,
            Split { lane, nodes: start..start, transfers, graph: graph.slice(start..start).into() },
        )
    }

    fn close(&mut self, graph: GraphRef, end: usize) {
        let split = self.list.last_mut().expect("a split is open");
        (split.nodes.end, split.transfers.end) = (end, self.transfers.len());
        split.graph = graph.slice(split.nodes.clone()).into();
    }

    /// Points `node`, which is in the open split, at copies of the sources that its lane cannot reach.
    fn redirect(&mut self, lanes: &[Lane], assignment: &Assignment, node: TensorRef, stage: Stage) -> Result<()> {
        let (current, lane) = (self.list.len() - 1, self.list[self.list.len() - 1].lane);
        for index in 0..MAX_SRC {
            let Some(source) = node.src(index).filter(|&source| !assignment.reaches(lanes, lane, source)) else {
                continue;
            };
            let transfer = match self.transfer_of.get(&source).and_then(|known| known[lane]) {
                Some(known) => known as usize,
                None => self.add_transfer(lanes, assignment, source, stage)?,
            };
            self.transfers[transfer].is_needed |= node.has(TensorFlag::Compute);
            node.set_src(index, Some(self.transfers[transfer].target));
        }
        if lanes[lane].backend.queues_reads() {
            reserve_entries(&mut self.last_writer, 1)?;
            self.last_writer.insert(node.base(), current);
        }
        Ok(())
    }

    fn add_transfer(
        &mut self,
        lanes: &[Lane],
        assignment: &Assignment,
        source: TensorRef,
        stage: Stage,
    ) -> Result<usize> {
        let (current, lane) = (self.list.len() - 1, self.list[self.list.len() - 1].lane);
        let writer = if is_view_op(source) { source.base() } else { source };
        let producer = assignment.get(writer).or_else(|| assignment.get(source)).unwrap_or(lanes.len() - 1);
        let target = self.stand_in(&lanes[lane], source, stage.index)?;
        if stage.count > 1 {
            self.add_ring(lanes, lane, source, target, stage)?;
        }
        let can_go_early = current.checked_sub(1).is_some_and(|before| {
            self.list[before].lane == producer
                && lanes[producer].backend.queues_reads()
                && !source.has(TensorFlag::Input)
                && self.last_writer.get(&source.base()).is_none_or(|&writer| writer < before)
        });
        let index = self.transfers.len();
        try_push(&mut self.transfers, Transfer { source, target, producer, is_needed: false, can_go_early })?;
        reserve_entries(&mut self.transfer_of, 1)?;
        self.transfer_of.entry(source).or_default()[lane] = Some(index as u32);
        Ok(index)
    }

    /// A tensor with the layout of `source`, named `backend#name#stage`.
    fn stand_in(&self, lane: &Lane, source: TensorRef, stage: usize) -> Result<TensorRef> {
        const _: () = assert!(PIPELINE_DEPTH <= 10);
        let copy = self.ctx.new_unplaced(source.layout())?;
        copy.set_joined_name(&[
            lane.backend.name().to_bytes(),
            b"#",
            source.name().as_bytes(),
            &[b'#', b'0' + stage as u8],
        ]);
        Ok(copy)
    }

    /// Sets memory aside for `source` at every stage, with `current` at this one. The stages keep their order, so each has
    /// the same address in every graph, and one graph's inputs can be written while earlier graphs still run.
    fn add_ring(
        &mut self,
        lanes: &[Lane],
        lane: usize,
        source: TensorRef,
        current: TensorRef,
        stage: Stage,
    ) -> Result<()> {
        (0..stage.count).try_for_each(|index| {
            let tensor = if index == stage.index { current } else { self.stand_in(&lanes[lane], source, index)? };
            tensor.mark(TensorFlag::Input);
            tensor.mark(TensorFlag::Output);
            try_push(&mut self.moments, Moment { tensor, role: Role::Leaf, buffer: lane })
        })
    }

    /// Lets each backend reorder its splits, and lists the copies and nodes in the order in which they will happen.
    fn list_moments(
        &mut self,
        graph: GraphRef,
        lanes: &[Lane],
        stage: Stage,
        lane_of: impl Fn(TensorRef) -> usize,
    ) -> Result<()> {
        let Self { list, transfers, moments, .. } = self;
        let mut holds = Vec::new();
        for split in list.iter_mut() {
            lanes[split.lane].backend.optimize(split.graph.get_mut().handle(), &mut holds);
            let split = split.graph.get_mut().handle();
            // A slice cannot be counted afresh.
            if graph.is_slice() { split.set_uid(next_uid()) } else { split.vouch_for_use_counts() }
        }
        holds.sort_by_key(|&(_, until)| until);
        let mut unserved = holds.len();
        for split in list {
            for &Transfer { source, target, producer, .. } in &transfers[split.transfers.clone()] {
                try_push(moments, Moment { tensor: source, role: Role::Hold, buffer: producer })?;
                if stage.count == 1 {
                    try_push(moments, Moment { tensor: target, role: Role::Node, buffer: split.lane })?;
                }
            }
            for node in split.graph.get_mut().handle().nodes() {
                try_push(moments, Moment::node(node, lane_of(node)))?;
                let first = holds.partition_point(|&(_, until)| until < node);
                for &(tensor, _) in holds[first..].iter().take_while(|&&(_, until)| until == node) {
                    try_push(moments, Moment { tensor, role: Role::Hold, buffer: split.lane })?;
                    unserved = unserved.saturating_sub(1);
                }
            }
        }
        ensure!(unserved == 0, "a backend asked to keep {unserved} tensors until nodes that are not in the graph");
        Ok(())
    }
}
