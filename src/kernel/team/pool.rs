//! Lends teams to graphs, so that concurrent and nested graphs each have their own.

use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Team;
use crate::error::Result;
use crate::failure::Fallback;
use crate::raw::Raw;
use crate::sys::threads;

pub const DEFAULT_THREADS: usize = 4;
pub const MAX_THREADS: usize = 512;
/// Idle teams that a pool keeps.
const KEPT_TEAMS: usize = 8;
/// How long helpers poll for each unit of `PoolParams::poll`: by default, across the gap between two tokens.
const PATIENCE_PER_POLL: Duration = Duration::from_micros(40);
/// Enough to bridge the small nodes between two forks.
const LEAST_PATIENCE: Duration = Duration::from_micros(50);

/// The scheduling priority of a pool's threads.
///
/// C: enum ggml_sched_priority in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Low = -1,
    Normal = 0,
    Medium = 1,
    High = 2,
    Realtime = 3,
}
c_enum!(Priority, "thread priority", [Low, Normal, Medium, High, Realtime]);

/// C: enum ggml_sched_priority
pub type RawPriority = Raw<Priority>;

/// How to set up a thread pool. Start from `ggml_threadpool_params_default`.
///
/// C: struct ggml_threadpool_params in ggml.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolParams {
    /// The CPUs to run on; all false leaves the choice to the system.
    pub cpumask: [bool; 512],
    pub n_threads: i32,
    pub prio: RawPriority,
    /// How long idle threads poll before they sleep, from 0 to 100.
    pub poll: u32,
    /// Gives each thread one CPU of the mask, in turn.
    pub strict_cpu: bool,
    /// Has no effect: threads start when a graph first needs them.
    pub paused: bool,
}

impl PoolParams {
    pub fn new(n_threads: i32) -> Self {
        let prio = Priority::Normal.into();
        Self { cpumask: [false; MAX_THREADS], n_threads, prio, poll: 50, strict_cpu: false, paused: false }
    }

    /// Whether pools made from the two would behave alike.
    pub fn matches(&self, other: &Self) -> bool {
        let essence = |params: &Self| (params.cpumask, params.n_threads, params.prio, params.poll, params.strict_cpu);
        essence(self) == essence(other)
    }

    fn cpus(&self) -> Vec<usize> {
        (0..MAX_THREADS).filter(|&cpu| self.cpumask[cpu]).collect()
    }

    /// Applies the mask and the priority to the calling thread, which is number `worker` of its team.
    fn place(&self, worker: usize) {
        match self.cpus().as_slice() {
            [] if worker > 0 => threads::follow_numa_strategy(worker),
            [] => (),
            cpus if self.strict_cpu => threads::pin(&[cpus[worker % cpus.len()]]),
            cpus => threads::pin(cpus),
        }
        threads::set_priority(self.prio.number());
    }
}

/// A team, with what decides whether it can be lent again.
struct Kept {
    /// `None` when the caller works alone.
    team: Option<Team>,
    wanted: usize,
    exact: bool,
    process: u32,
}

/// C: struct ggml_threadpool
pub struct Pool {
    params: PoolParams,
    idle: Mutex<Vec<Kept>>,
}

impl Pool {
    /// Also places the calling thread, as worker 0.
    pub fn new(params: PoolParams) -> Result<Self> {
        params.prio.get()?;
        params.place(0);
        Ok(Self { params, idle: Mutex::default() })
    }

    /// The pool of graphs that name none.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pool> =
            LazyLock::new(|| Pool { params: PoolParams::new(MAX_THREADS as i32), idle: Mutex::default() });
        &SHARED
    }

    pub fn threads(&self) -> usize {
        positive(self.params.n_threads).unwrap_or(DEFAULT_THREADS).min(MAX_THREADS)
    }

    /// What a caller's thread count means: one of zero or less selects the pool's, or without a pool the default.
    pub fn resolve(pool: Option<&Self>, threads: i32) -> usize {
        let (default, most) = pool.map_or((DEFAULT_THREADS, MAX_THREADS), |pool| (pool.threads(), pool.threads()));
        positive(threads).unwrap_or(default).min(most)
    }

    /// A team of `wanted` threads. Unless `exact`, it has no more than can run at once: extra ones only slow it down.
    pub fn lease(&self, wanted: usize, exact: bool) -> Result<Lease<'_>> {
        let mut idle = self.idle();
        let found = idle.iter().rposition(|kept| kept.wanted == wanted && kept.exact == exact);
        let kept = found.map(|index| idle.remove(index));
        drop(idle);
        Ok(Lease { pool: self, kept: Some(kept.map_or_else(|| self.hire(wanted, exact), Ok)?) })
    }

    fn hire(&self, wanted: usize, exact: bool) -> Result<Kept> {
        let params = self.params;
        let cores = NonZero::new(params.cpus().len()).or_else(|| std::thread::available_parallelism().ok());
        let threads = cores.filter(|_| !exact).map_or(wanted, |cores| wanted.min(cores.get()));
        let patience = (PATIENCE_PER_POLL * params.poll.min(100)).max(LEAST_PATIENCE);
        let team = (threads > 1).then(|| Team::new(threads, patience, move |worker| params.place(worker)));
        Ok(Kept { team: team.transpose()?, wanted, exact, process: std::process::id() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Kept>> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        // A forked child has its parent's teams but not their threads, so it must not even shut them down.
        let process = std::process::id();
        idle.extract_if(.., |kept| kept.process != process).for_each(std::mem::forget);
        idle
    }

    /// Lets the threads sleep until the next graph.
    pub fn pause(&self) {
        self.idle().iter().filter_map(|kept| kept.team.as_ref()).for_each(Team::rest);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.idle().clear();
    }
}

fn positive(count: i32) -> Option<usize> {
    (count > 0).then_some(count as usize)
}

/// A team on loan from a pool.
pub struct Lease<'a> {
    pool: &'a Pool,
    kept: Option<Kept>,
}

impl Lease<'_> {
    pub fn team(&mut self) -> Option<&mut Team> {
        self.kept.as_mut()?.team.as_mut()
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() == KEPT_TEAMS {
            idle.remove(0);
        }
        idle.extend(self.kept.take());
    }
}

/// A pool pointer that C supplies or receives: null, or a live pool.
///
/// C: struct ggml_threadpool *
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolPtr(Option<NonNull<Pool>>);

impl PoolPtr {
    /// Hands a new pool over to C.
    pub fn new(params: Option<&PoolParams>) -> Result<Self> {
        let pool = Pool::new(*params.ok_or_else(|| error!("the thread pool parameters are NULL"))?)?;
        Ok(Self(Some(Box::leak(Box::new(pool)).into())))
    }

    pub fn get(&self) -> Result<&Pool> {
        self.optional().ok_or_else(|| error!("the thread pool is NULL"))
    }

    pub fn optional(&self) -> Option<&Pool> {
        // SAFETY: the type's invariant.
        self.0.map(|pool| unsafe { pool.as_ref() })
    }

    /// Lets the pool's threads sleep until its next graph. Null is allowed.
    pub fn pause(self) {
        self.optional().map(Pool::pause).unwrap_or_default()
    }

    /// # Safety
    /// The pool is not used again.
    pub unsafe fn free(self) {
        // SAFETY: a live pool came from `new`.
        drop(self.0.map(|pool| unsafe { Box::from_raw(pool.as_ptr()) }));
    }
}

impl Fallback for PoolPtr {
    fn fallback() -> Self {
        Self(None)
    }
}
