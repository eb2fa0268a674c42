//! Runs a graph.

use std::cell::Cell;
use std::ffi::c_void;

use super::lookahead::Lookahead;
use super::planner::{self, is_computed};
use super::watch::{self, Stopwatch};
use crate::backend::{Buffer, Usage};
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::kernel::team::{Pool, PoolPtr, Replay};
use crate::kernel::{Exec, scratch};
use crate::ops;
use crate::tensor::TensorRef;

/// Polled between nodes; returning true stops the computation.
///
/// C: ggml_abort_callback in ggml.h
pub type AbortCallback = Option<unsafe extern "C-unwind" fn(data: *mut c_void) -> bool>;

/// How to run a graph.
#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// Zero or less selects the pool's count, or without a pool the default.
    pub threads: i32,
    pub pool: PoolPtr,
    /// Use the plain reference kernels, without fusion.
    pub reference: bool,
    /// A client's callback, which may also write tensors.
    pub should_abort: Option<&'a dyn Fn() -> bool>,
    /// Stands in for that, and writes no tensor, so that what is cached between nodes stays.
    pub is_interrupted: Option<&'a dyn Fn() -> bool>,
}

thread_local! {
    static LAST_THREADS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The thread count of the calling thread's last graph.
pub(super) fn last_threads() -> Option<usize> {
    LAST_THREADS.get()
}

pub fn compute(graph: GraphRef, settings: Settings) -> Result<Status> {
    let status = compute_keeping_scratch(graph, settings);
    scratch::trim(scratch::KEPT_BY_CALLER);
    status
}

/// [`compute`] that leaves all its scratch memory with the calling thread.
#[inline]
pub(super) fn compute_keeping_scratch(graph: GraphRef, settings: Settings) -> Result<Status> {
    let threads = Pool::resolve(settings.pool.optional(), settings.threads);
    let pool = settings.pool.optional().unwrap_or(Pool::shared());
    pool.place_caller();
    LAST_THREADS.set(Some(threads));
    let replay = watch::switches().replays.then(|| Replay::new(threads));
    let exec =
        Exec::new(pool, threads, settings.reference).telling_weights_by(is_model_weight).replayed_by(replay.as_ref());
    let ask_client = settings.should_abort.map(|should_abort| {
        || {
            exec.caches.forget_all();
            should_abort()
        }
    });
    let status = compute_with(graph, &exec, ask_client.as_ref().map(|ask| ask as _).or(settings.is_interrupted));
    replay.iter().for_each(watch::report_replay);
    status
}

pub(super) fn is_model_weight(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_some_and(|buffer| buffer.usage() == Usage::Weights)
}

pub fn compute_with(graph: GraphRef, exec: &Exec, should_stop: Option<&dyn Fn() -> bool>) -> Result<Status> {
    let (count, switches, mut next) = (graph.checked()?.n_nodes(), watch::switches(), 0);
    let fuses = switches.fuses && !exec.is_reference();
    let mut lookahead = Lookahead::new(graph);
    while let Some(first) = (next..count).find(|&index| is_computed(graph.node(index))) {
        lookahead.reach(first, exec);
        let timing = switches.profile.as_ref().map(|profile| (profile, Stopwatch::start(exec.workers.replay())));
        next = planner::run_step(graph, first, fuses, exec)?;
        if let Some((profile, stopwatch)) = timing {
            profile.record(stopwatch, (first..next).map(|index| graph.node(index)).filter(|&node| is_computed(node)));
        }
        exec.workers.replay().into_iter().for_each(Replay::end_step);
        if switches.stops_at_nan {
            watch::refuse_nan(graph.node(first)).map_err(|error| planner::blame(graph.node(first), error))?;
        }
        if should_stop.is_some_and(|should_stop| should_stop()) {
            return Ok(Status::Aborted);
        }
    }
    Ok(Status::Success)
}

/// Whether [`compute`] can run `node`. Its tensors need no data yet.
pub fn supports(node: TensorRef) -> bool {
    let def = ops::def(node.op());
    let whole_blocks = |tensor: TensorRef| !tensor.dtype().is_quantized() || tensor.layout().has_whole_blocks();
    node.op().is_empty()
        || (def.run.is_some() && node.sources().chain([node]).all(whole_blocks) && (def.supports)(node))
}
