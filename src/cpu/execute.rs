//! Runs a graph.

use std::cell::Cell;
use std::ffi::c_void;

use super::lookahead::Lookahead;
use super::planner::{self, KeptPlans, Plan, Step, is_computed};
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
    let status = compute_keeping(graph, settings, &mut KeptPlans::default());
    scratch::trim(scratch::KEPT_BY_CALLER);
    status
}

/// [`compute`] that leaves all its scratch memory with the calling thread, and its plan with `plans`.
#[inline]
pub(super) fn compute_keeping(graph: GraphRef, settings: Settings, plans: &mut KeptPlans) -> Result<Status> {
    let threads = Pool::resolve(settings.pool.optional(), settings.threads);
    let pool = settings.pool.optional().unwrap_or(Pool::shared());
    pool.place_caller();
    LAST_THREADS.set(Some(threads));
    let replay = watch::switches().replays.then(|| Replay::new(threads));
    let exec =
        Exec::new(pool, threads, settings.reference).telling_weights_by(is_model_weight).replayed_by(replay.as_ref());
    let checks = watch::switches().checks || watch::Peer::of_thread().is_some();
    let options = options_for(&exec, settings.should_abort.is_some());
    let mut plan = plans.take(graph.checked()?, options)?;
    let status = follow(&mut plan, graph, &exec, checks, &mut |_| match settings.should_abort {
        Some(should_abort) => {
            exec.caches.forget_all();
            should_abort()
        }
        None => settings.is_interrupted.is_some_and(|is_interrupted| is_interrupted()),
    });
    plans.keep(plan);
    replay.iter().for_each(watch::report_replay);
    status
}

pub(super) fn is_model_weight(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_some_and(|buffer| buffer.usage() == Usage::Weights)
}

pub(super) fn options_for(exec: &Exec, calls_client: bool) -> planner::Options {
    let fuses = watch::switches().fuses && !exec.is_reference();
    // A callback makes the caches forget what was computed early.
    planner::Options { fuses, joins: exec.workers.wanted() > 1 && !calls_client, calls_client }
}

/// [`compute`] with the threads and the kernels of `exec`.
#[cfg(any(test, feature = "__internals"))]
pub fn compute_with(graph: GraphRef, exec: &Exec) -> Result<()> {
    let mut plan = Plan::new(graph.checked()?, options_for(exec, false))?;
    follow(&mut plan, graph, exec, watch::switches().checks, &mut |_| false).map(drop)
}

/// Runs the steps of `plan`, and the nodes between them. `should_stop` is asked after each.
pub(super) fn follow(
    plan: &mut Plan,
    graph: GraphRef,
    exec: &Exec,
    checks: bool,
    should_stop: &mut dyn FnMut(&Step) -> bool,
) -> Result<Status> {
    let (count, switches, mut next) = (graph.n_nodes(), watch::switches(), 0);
    let mut lookahead = Lookahead::new(graph);
    while let Some(first) = (next..count).find(|&index| is_computed(graph.node(index))) {
        let (coming, alone) = (plan.reach(graph, first)?, Step::alone(first));
        let step = coming.first().filter(|step| step.nodes.start == first).unwrap_or(&alone);
        lookahead.reach(first, coming, exec);
        let timing = switches.profile.as_ref().map(|profile| (profile, Stopwatch::start(exec.workers.replay())));
        if checks { watch::run_checked(graph, step, exec) } else { step.run(graph, exec) }?;
        next = step.nodes.end;
        if let Some((profile, stopwatch)) = timing {
            profile.record(stopwatch, (first..next).map(|index| graph.node(index)).filter(|&node| is_computed(node)));
        }
        exec.workers.replay().into_iter().for_each(Replay::end_step);
        if switches.stops_at_nan {
            watch::refuse_nan(graph.node(first)).map_err(|error| planner::blame(graph.node(first), error))?;
        }
        if should_stop(step) {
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
