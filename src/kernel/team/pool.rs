//! Lends teams to graphs, so that concurrent and nested graphs each have their own.
//!
//! A team is lent again only to a caller like the one that it was made for, so nothing depends on who came first.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Team;
use super::placement::{self, Caller, NodeVisit, Request, TeamCpus};
use crate::error::Result;
use crate::failure::Fallback;
use crate::kernel::scratch;
use crate::log::{self, Level};
use crate::raw::Raw;
use crate::sys::cpu_set::CpuSet;
use crate::sys::fork::PerProcess;

pub const DEFAULT_THREADS: usize = 4;
pub const MAX_THREADS: usize = 512;
/// Idle teams that a pool keeps.
const KEPT_TEAMS: usize = 8;
const DEFAULT_POLL: u32 = 50;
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
        Self { cpumask: [false; MAX_THREADS], n_threads, prio, poll: DEFAULT_POLL, strict_cpu: false, paused: false }
    }

    /// Whether pools made from the two would behave alike.
    pub fn matches(&self, other: &Self) -> bool {
        let essence = |params: &Self| (params.cpumask, params.n_threads, params.prio, params.poll, params.strict_cpu);
        essence(self) == essence(other)
    }

    /// What the pool asks of its threads, if anything.
    fn request(&self) -> Option<Request> {
        let cpus: CpuSet = (0..MAX_THREADS).filter(|&cpu| self.cpumask[cpu]).collect();
        let priority = self.prio.number();
        (!cpus.is_empty() || priority != 0).then_some(Request { cpus, strict: self.strict_cpu, priority })
    }
}

/// A team, with what decides whether it can be lent again.
struct Kept {
    team: Team,
    cpus: TeamCpus,
    caller: Caller,
    wanted: usize,
    exact: bool,
}

/// C: struct ggml_threadpool
pub struct Pool {
    threads: usize,
    poll: u32,
    request: Option<Request>,
    /// The most recently used last.
    idle: PerProcess<Mutex<IdleTeams>>,
}

/// Boxed, so that a lease is small.
type IdleTeams = Vec<Box<Kept>>;

impl Pool {
    pub fn new(params: PoolParams) -> Result<Self> {
        params.prio.get()?;
        let threads = positive(params.n_threads).unwrap_or(DEFAULT_THREADS).min(MAX_THREADS);
        Ok(Self { threads, poll: params.poll, request: params.request(), idle: PerProcess::new() })
    }

    /// The pool of graphs that name none.
    pub fn shared() -> &'static Self {
        static SHARED: Pool = Pool { threads: MAX_THREADS, poll: DEFAULT_POLL, request: None, idle: PerProcess::new() };
        &SHARED
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// What a caller's thread count means: one of zero or less selects the pool's, or without a pool the default.
    pub fn resolve(pool: Option<&Self>, threads: i32) -> usize {
        let (default, most) = pool.map_or((DEFAULT_THREADS, MAX_THREADS), |pool| (pool.threads(), pool.threads()));
        positive(threads).unwrap_or(default).min(most)
    }

    /// Gives the calling thread this pool's mask and priority, or takes those of another pool off it.
    #[inline]
    pub fn place_caller(&self) {
        placement::place_caller(self.request.as_ref());
    }

    /// A team of `wanted` threads, or of as many as the system lets start. Unless `exact`, it has no more than can run
    /// at once: extra ones only slow it down.
    pub fn lease(&self, wanted: usize, exact: bool) -> Lease<'_> {
        let (caller, was_moved) = Caller::place_and_describe(self.request.as_ref());
        let mut idle = self.idle();
        let found = idle.iter().rposition(|kept| (kept.wanted, kept.exact) == (wanted, exact) && kept.caller == caller);
        let found = found.map(|index| idle.remove(index));
        drop(idle);
        let is_new = found.is_none();
        let mut kept = found.unwrap_or_else(|| self.new_team(caller, wanted, exact));
        // A limit on threads may have been lifted since, and whoever moved the caller may have moved the helpers too.
        if kept.team.lacks_helpers() || was_moved {
            let started = kept.team.start_helpers(caller.stack_bytes);
            kept.team.pin_helpers(|helper| kept.cpus.of_thread(helper));
            if is_new && let Err(cause) = started {
                let threads = kept.team.threads();
                log::line(Level::Warn, format_args!("cannot start a thread, so graphs run on {threads}: {cause}"));
            }
        }
        Lease { pool: self, _visit: kept.cpus.visit_node(), kept: Some(kept) }
    }

    fn new_team(&self, caller: Caller, wanted: usize, exact: bool) -> Box<Kept> {
        let cpus = TeamCpus::of(&caller);
        let threads = if exact { wanted } else { wanted.min(cpus.parallelism()) };
        let patience = (PATIENCE_PER_POLL * self.poll.min(100)).max(LEAST_PATIENCE);
        Box::new(Kept { team: Team::new(threads, patience), cpus, caller, wanted, exact })
    }

    fn idle(&self) -> MutexGuard<'_, IdleTeams> {
        self.idle.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the threads sleep until the next graph.
    pub fn pause(&self) {
        self.idle().iter().for_each(|kept| kept.team.rest());
    }

    /// Ends the threads, and undoes what the pool has done to the calling one.
    fn shut_down(&self) {
        let teams = std::mem::take(&mut *self.idle());
        drop(teams);
        self.request.iter().for_each(placement::release_caller);
        scratch::trim(0);
    }
}

fn positive(count: i32) -> Option<usize> {
    (count > 0).then_some(count as usize)
}

/// A team on loan from a pool.
pub struct Lease<'a> {
    pool: &'a Pool,
    kept: Option<Box<Kept>>,
    _visit: Option<NodeVisit>,
}

impl Lease<'_> {
    /// `None` when the caller works alone.
    pub fn team(&mut self) -> Option<&mut Team> {
        Some(&mut self.kept.as_mut()?.team).filter(|team| team.threads() > 1 && !team.is_inherited())
    }

    /// The threads that were asked for.
    pub fn wanted(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.wanted)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut idle = self.pool.idle();
        idle.extend(self.kept.take().filter(|kept| !kept.team.is_inherited()));
        let oldest = (idle.len() > KEPT_TEAMS).then(|| idle.remove(0));
        // Ending a team waits for its threads, which other callers should not.
        drop(idle);
        drop(oldest);
    }
}

/// A pool pointer that C supplies or receives: null, or a live pool.
///
/// C: struct ggml_threadpool *
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolPtr(Option<NonNull<Pool>>);

impl PoolPtr {
    pub const NULL: Self = Self(None);

    /// Hands a new pool over to C.
    pub(crate) fn new(params: Option<&PoolParams>) -> Result<Self> {
        let pool = Pool::new(*params.ok_or_else(|| error!("the thread pool parameters are NULL"))?)?;
        Ok(Self(NonNull::new(Arc::into_raw(Arc::new(pool)).cast_mut())))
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

    /// Keeps this pointer valid even after [`Self::free`], since programs free a pool that a backend still names.
    pub fn retain(self) -> Option<Arc<Pool>> {
        // SAFETY: a live pool came from `new`.
        self.0.map(|pool| unsafe {
            Arc::increment_strong_count(pool.as_ptr());
            Arc::from_raw(pool.as_ptr())
        })
    }

    /// # Safety
    /// The pool is not freed again, and is used only by those who have retained it.
    pub unsafe fn free(self) {
        // SAFETY: a live pool came from `new`.
        self.0.into_iter().for_each(|pool| unsafe { Arc::from_raw(pool.as_ptr()) }.shut_down());
    }
}

impl Fallback for PoolPtr {
    fn fallback() -> Self {
        Self(None)
    }
}
