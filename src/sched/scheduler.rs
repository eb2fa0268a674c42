//! The scheduler's state from one call to the next. Callbacks may query it while it works, so it is shared, never `&mut`.
//!
//! A plugin or a callback may leave by `longjmp`, or on Windows by an exception that runs no destructors. So nothing
//! here stays borrowed or locked while one of them runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use super::assign::Assignment;
use super::run::Run;
use super::split::{Splits, Stage};
use super::{Lane, MAX_BACKENDS, PIPELINE_DEPTH, report};
use crate::alloc::Allocator;
use crate::backend::{Backend, BufferType, DeviceType, OwnedEvent};
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::log::{self, Level};
use crate::sys::lending::LendingCell;
use crate::sys::memory::try_reserve;
use crate::tensor::TensorRef;

/// With `true`, asks whether the caller wants to see a node. With `false`, shows it, and asks whether to go on.
pub type ObserveNode = dyn Fn(TensorRef, bool) -> bool;
/// May copy a host weight, or the part of it that a split's graph needs, to its copy on a backend. Returns whether it did.
pub type UploadWeight = dyn Fn(Backend, TensorRef, TensorRef, GraphRef) -> bool;
/// Hears that a graph needs a new reservation, and whether its backends and its size differ from the last graph's.
pub type NoteReallocation = dyn Fn(GraphRef, bool, bool);

#[derive(Clone, Default)]
pub struct Callbacks {
    pub observe: Option<Rc<ObserveNode>>,
    pub upload: Option<Rc<UploadWeight>>,
    pub reallocation: Option<Rc<NoteReallocation>>,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Let a graph start while earlier ones still run on later backends.
    pub pipeline: bool,
    /// Let a backend take over an op whose weights are in host memory.
    pub offload: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Only the caller's own assignments are known.
    Reset,
    Split,
    Allocated,
}

/// Where a graph's nodes run.
struct Plan {
    assignment: Assignment,
    /// Shared with a run, and for ever with one that never returned.
    splits: Rc<Splits>,
    /// The lane of each moment of the graph that was split before this one.
    previous_lanes: Vec<usize>,
}

impl Plan {
    fn new() -> Result<Self> {
        Ok(Self { assignment: Assignment::default(), splits: Rc::new(Splits::new()?), previous_lanes: Vec::new() })
    }
}

/// Tells whether the scheduler has been reset or given a graph since this was made.
#[derive(Clone, Copy)]
pub struct Unchanged<'a> {
    changes: &'a Cell<u64>,
    seen: u64,
}

impl Unchanged<'_> {
    pub fn check(self) -> Result<()> {
        ensure!(self.changes.get() == self.seen, "the scheduler cannot be changed from one of its own callbacks");
        Ok(())
    }
}

/// C: struct ggml_backend_sched
pub struct Scheduler {
    lanes: Vec<Lane>,
    offload: bool,
    /// `GGML_SCHED_DEBUG`: 1 logs the splits, 2 their nodes too.
    log_level: i32,
    /// `GGML_SCHED_DEBUG_REALLOC`: 1 refuses to reallocate for a graph like the last, 2 for any graph.
    strictness: i32,
    phase: Cell<Phase>,
    stage: Cell<Stage>,
    next_stage: Cell<usize>,
    /// Counts the resets and the graphs that were split.
    changes: Cell<u64>,
    plan: LendingCell<Plan>,
    allocator: LendingCell<Allocator>,
    callbacks: RefCell<Callbacks>,
}

impl Scheduler {
    /// Takes the backends by priority, each with the type for its compute buffer unless that is its default.
    pub fn new(backends: &[Backend], buffer_types: Option<&[BufferType]>, options: Options) -> Result<Self> {
        let count = backends.len();
        ensure!((1..=MAX_BACKENDS).contains(&count), "a scheduler has 1 to {MAX_BACKENDS} backends, not {count}");
        let last = backends[count - 1];
        ensure!(last.device()?.kind()? == DeviceType::Cpu, "the last backend must be a CPU, not {last}");
        let lane = |(index, &backend): (usize, &Backend)| {
            let device = backend.device()?;
            let buft = buffer_types.map_or_else(|| device.buffer_type(), |types| Ok(types[index]))?;
            ensure!(device.supports_buffer_type(buft), "the backend {backend} cannot use {buft} buffers");
            let finished = std::array::from_fn(|_| options.pipeline.then(|| OwnedEvent::new(device)).flatten());
            Ok(Lane { backend, device, buft, finished, downloaded: OnceCell::new() })
        };
        let lanes: Vec<_> = backends.iter().enumerate().map(lane).collect::<Result<_>>()?;
        let number = |variable| std::env::var(variable).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        Ok(Self {
            lanes,
            offload: options.offload,
            log_level: number("GGML_SCHED_DEBUG"),
            strictness: number("GGML_SCHED_DEBUG_REALLOC"),
            phase: Cell::new(Phase::Reset),
            stage: Cell::new(Stage { index: 0, count: if options.pipeline { PIPELINE_DEPTH } else { 1 } }),
            next_stage: Cell::new(0),
            changes: Cell::new(0),
            plan: LendingCell::empty(),
            allocator: LendingCell::empty(),
            callbacks: RefCell::default(),
        })
    }

    fn with_plan<R>(&self, body: impl FnOnce(&mut Plan) -> Result<R>) -> Result<R> {
        self.plan.with(Plan::new, body)
    }

    fn with_allocator<R>(&self, body: impl FnOnce(&mut Allocator) -> Result<R>) -> Result<R> {
        let new = || Ok(Allocator::new(&self.lanes.iter().map(|lane| lane.buft).collect::<Vec<_>>()));
        self.allocator.with(new, body)
    }

    fn splits(&self) -> Result<Rc<Splits>> {
        self.with_plan(|plan| Ok(Rc::clone(&plan.splits)))
    }

    fn start_over(&self, phase: Phase) {
        self.phase.set(phase);
        self.changes.update(|count| count + 1);
    }

    fn unchanged(&self) -> Unchanged<'_> {
        Unchanged { changes: &self.changes, seen: self.changes.get() }
    }

    fn lane_of(&self, backend: Backend) -> Result<usize> {
        let lane = self.lanes.iter().position(|lane| lane.backend == backend);
        lane.ok_or_else(|| error!("the backend {backend} is not one of the scheduler's"))
    }

    pub fn backend_count(&self) -> usize {
        self.lanes.len()
    }

    pub fn backend(&self, index: i32) -> Result<Backend> {
        let (lane, count) = (usize::try_from(index).ok().and_then(|index| self.lanes.get(index)), self.lanes.len());
        lane.map(|lane| lane.backend)
            .ok_or_else(|| error!(OutOfRange: "there is no backend {index} among the scheduler's {count}"))
    }

    pub fn split_count(&self) -> Result<usize> {
        Ok(self.splits()?.list.len())
    }

    pub fn stage_count(&self) -> usize {
        self.stage.get().count
    }

    pub fn buffer_type(&self, backend: Backend) -> Result<BufferType> {
        Ok(self.lanes[self.lane_of(backend)?].buft)
    }

    pub fn buffer_size(&self, backend: Backend) -> Result<usize> {
        let lane = self.lane_of(backend)?;
        self.with_allocator(|allocator| Ok(allocator.buffer_size(lane)))
    }

    pub fn tensor_backend(&self, tensor: TensorRef) -> Result<Option<Backend>> {
        self.with_plan(|plan| Ok(plan.assignment.get(tensor).map(|lane| self.lanes[lane].backend)))
    }

    /// Holds until the next reset.
    pub fn set_tensor_backend(&self, tensor: TensorRef, backend: Backend) -> Result<()> {
        let lane = self.lane_of(backend)?;
        self.with_plan(|plan| plan.assignment.set(tensor, lane))
    }

    pub fn change_callbacks(&self, change: impl FnOnce(&mut Callbacks)) {
        change(&mut self.callbacks.borrow_mut());
    }

    /// Forgets the assignments and the allocated graph.
    pub fn reset(&self) -> Result<()> {
        self.start_over(Phase::Reset);
        self.with_plan(|plan| {
            plan.assignment.clear();
            Ok(())
        })
    }

    /// Drops what an earlier graph left behind, but not the assignments that the caller has made since a reset.
    fn reset_if_used(&self) -> Result<()> {
        if self.phase.get() == Phase::Reset { Ok(()) } else { self.reset() }
    }

    pub fn synchronize(&self) {
        self.lanes.iter().for_each(|lane| lane.backend.synchronize());
        // Token after token then uses the same addresses, which keeps a GPU's captured graphs valid.
        if self.phase.get() != Phase::Allocated {
            self.next_stage.set(0);
        }
    }

    pub fn split(&self, graph: GraphRef) -> Result<()> {
        let report = self.with_plan(|Plan { assignment, splits, previous_lanes }| {
            splits.restore(graph.checked()?)?;
            // A backend sees only its splits, and fuses nodes by these counts.
            graph.recount_uses();
            self.start_over(Phase::Split);
            previous_lanes.clear();
            try_reserve(previous_lanes, splits.moments.len())?;
            previous_lanes.extend(splits.moments.iter().map(|moment| moment.buffer));
            assignment.complete(&self.lanes, graph, self.offload)?;
            if Rc::get_mut(splits).is_none() {
                *splits = Rc::new(Splits::new()?);
            }
            let splits = Rc::get_mut(splits).expect("new splits are not shared");
            splits.rebuild(&self.lanes, assignment, graph, self.stage.get())?;
            Ok((self.log_level > 0)
                .then(|| report::describe_splits(&self.lanes, assignment, splits, self.log_level > 1)))
        })?;
        let unchanged = self.unchanged();
        report.into_iter().flatten().for_each(|line| log::line(Level::Debug, line));
        unchanged.check()
    }

    /// The bytes that `graph` needs in each backend's buffer. The graph is left as it was.
    pub fn measure(&self, graph: GraphRef) -> Result<Vec<usize>> {
        self.reset_if_used()?;
        self.synchronize();
        self.split(graph)?;
        let splits = self.splits()?;
        let sizes = self.with_allocator(|allocator| allocator.measure(&splits.moments));
        splits.restore(graph).and(sizes)
    }

    /// Makes the buffers large enough for `graph`, which is left as it was, and resets.
    pub fn reserve(&self, graph: GraphRef) -> Result<()> {
        self.synchronize();
        self.split(graph)?;
        let splits = self.splits()?;
        let reserved = self.with_allocator(|allocator| allocator.reserve(&splits.moments)).and(splits.restore(graph));
        self.reset().and(reserved)
    }

    pub fn allocate(&self, graph: GraphRef) -> Result<()> {
        ensure!(
            self.phase.get() != Phase::Allocated,
            "a graph is already allocated; call ggml_backend_sched_reset first"
        );
        let stage = Stage { index: self.next_stage.get(), ..self.stage.get() };
        self.stage.set(stage);
        self.next_stage.set((stage.index + 1) % stage.count);
        self.split(graph)?;
        let (splits, unchanged) = (self.splits()?, self.unchanged());
        if !self.with_allocator(|allocator| allocator.try_assign(&splits.moments))? {
            self.announce_reallocation(graph)?;
            unchanged.check()?;
            // Tensors move, and earlier graphs may still be running at their new addresses.
            self.lanes.iter().for_each(|lane| lane.backend.synchronize());
            self.with_allocator(|allocator| allocator.reserve_and_assign(&splits.moments))?;
        }
        unchanged.check()?;
        self.phase.set(Phase::Allocated);
        Ok(())
    }

    /// With a single backend a new plan stalls nothing, and is not reported.
    fn announce_reallocation(&self, graph: GraphRef) -> Result<()> {
        if self.lanes.len() == 1 {
            return Ok(());
        }
        let (moved, resized) = self.with_plan(|Plan { splits, previous_lanes, .. }| {
            let mut lanes = splits.moments.iter().zip(previous_lanes.iter().chain(std::iter::repeat(&0)));
            let moved = lanes.any(|(now, &before)| self.lanes[now.buffer].buft != self.lanes[before].buft);
            Ok((moved, splits.moments.len() != previous_lanes.len()))
        })?;
        let callback = self.callbacks.borrow().reallocation.clone();
        callback.inspect(|callback| callback(graph, moved, resized));
        ensure!(
            self.strictness < if moved || resized { 2 } else { 1 },
            "a graph of {} nodes and {} leafs needs a new reservation, which GGML_SCHED_DEBUG_REALLOC={} forbids",
            graph.n_nodes(),
            graph.n_leafs(),
            self.strictness
        );
        Ok(())
    }

    /// Whether `graph` is the allocated one.
    pub fn holds(&self, graph: GraphRef) -> bool {
        self.phase.get() == Phase::Allocated && self.splits().is_ok_and(|splits| splits.are_of(graph))
    }

    /// Allocates `graph` unless that has been done.
    pub fn ensure_allocated(&self, graph: GraphRef) -> Result<()> {
        if self.phase.get() == Phase::Allocated {
            ensure!(
                self.splits()?.are_of(graph),
                "another graph is allocated; call ggml_backend_sched_reset before computing a new one"
            );
            return Ok(());
        }
        self.reset_if_used()?;
        self.allocate(graph)
    }

    /// Queues the allocated graph.
    pub fn run(&self) -> Result<Status> {
        ensure!(self.phase.get() == Phase::Allocated, "no graph is allocated");
        let (splits, callbacks, stage) = (self.splits()?, self.callbacks.borrow().clone(), self.stage.get().index);
        Run { lanes: &self.lanes, splits: &splits, callbacks, stage, unchanged: self.unchanged() }.all()
    }
}
