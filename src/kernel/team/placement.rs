//! Decides where the threads of a graph run, from its pool and from the thread that calls.
//!
//! A caller keeps a pool's mask and priority between graphs, since changing them costs system calls. It gets its own
//! back when it computes without that pool, or frees it.

use std::cell::{Cell, RefCell};

use crate::sys::cpu_set::CpuSet;
use crate::sys::threads::{self, Scheduling, Thread};
use crate::sys::{cgroup, openmp};

/// What a pool asks of its threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// Empty leaves the choice to the caller.
    pub cpus: CpuSet,
    /// Gives each thread one of the CPUs, in turn.
    pub strict: bool,
    /// A `ggml_sched_priority`.
    pub priority: i32,
}

/// What a new thread inherits.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Placement {
    cpus: CpuSet,
    scheduling: Scheduling,
}

impl Placement {
    /// Two system calls.
    fn current() -> Self {
        Self { cpus: BEFORE_VISIT.get().unwrap_or_else(|| Thread::current().cpus()), scheduling: Scheduling::current() }
    }
}

/// What a pool has done to a calling thread.
struct Change {
    request: Request,
    before: Placement,
    after: Placement,
    /// The part of the pool's mask that the system grants.
    granted: Option<TeamCpus>,
}

thread_local! {
    /// It has no destructor, so it still works in an `atexit` handler.
    static CHANGE: RefCell<Option<Change>> = const { RefCell::new(None) };
    /// The thread's own CPUs during a [`NodeVisit`], which a graph inside the graph goes by.
    static BEFORE_VISIT: Cell<Option<CpuSet>> = const { Cell::new(None) };
}

/// Keeps a caller on the NUMA node that holds its share of the weights, for one graph.
pub struct NodeVisit(());

impl NodeVisit {
    /// `None` if the thread is on a visit already.
    fn to(cpus: CpuSet) -> Option<Self> {
        let (thread, own) = (Thread::current(), Thread::current().cpus());
        (BEFORE_VISIT.get().is_none() && thread.keep_on(cpus)).then(|| {
            BEFORE_VISIT.set(Some(own));
            Self(())
        })
    }
}

impl Drop for NodeVisit {
    fn drop(&mut self) {
        Thread::current().keep_on(BEFORE_VISIT.take().unwrap_or_default());
    }
}

/// Makes the calling thread follow `request`, or no request. If it did so last time, this makes no system call.
#[inline]
pub fn place_caller(request: Option<&Request>) {
    if CHANGE.with_borrow(|change| change.as_ref().map(|change| &change.request) != request) {
        move_caller(request);
    }
    Scheduling::ask_for_full_speed();
}

/// Undoes `request`, if the calling thread follows it.
pub fn release_caller(request: &Request) {
    if CHANGE.with_borrow(|change| change.as_ref().is_some_and(|change| change.request == *request)) {
        move_caller(None);
    }
}

#[cold]
fn move_caller(request: Option<&Request>) {
    let (thread, now) = (Thread::current(), Placement::current());
    // What the program has set since the last change is the thread's own.
    let own = CHANGE.take().map_or(now, |Change { before, after, .. }| Placement {
        cpus: if now.cpus == after.cpus { before.cpus } else { now.cpus },
        scheduling: if now.scheduling == after.scheduling { before.scheduling } else { now.scheduling },
    });
    let granted = request.filter(|request| !request.cpus.is_empty() && thread.keep_on(request.cpus)).map(|request| {
        TeamCpus { all: thread.cpus(), layout: if request.strict { Layout::OneEach } else { Layout::Shared } }
    });
    thread.keep_on(granted.map_or(own.cpus, |granted| granted.of_thread(0)));
    let scheduling = own.scheduling.with_priority(request.map_or(0, |request| request.priority));
    if scheduling != now.scheduling {
        scheduling.apply();
    }
    CHANGE.set(request.map(|&request| Change { request, before: own, after: Placement::current(), granted }));
}

/// All that a team's threads take from the thread that calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    placement: Placement,
    pub stack_bytes: usize,
    follows_numa: bool,
}

impl Caller {
    /// [`place_caller`] that asks the system. Also returns whether something had moved the thread off its pool's place.
    pub fn place_and_describe(request: Option<&Request>) -> (Self, bool) {
        place_caller(request);
        let mut placement = Placement::current();
        let was_moved = CHANGE.with_borrow(|change| change.as_ref().is_some_and(|change| change.after != placement));
        if was_moved {
            move_caller(request);
            placement = Placement::current();
        }
        (Self { placement, stack_bytes: threads::helper_stack_bytes(), follows_numa: threads::is_numa() }, was_moved)
    }
}

/// The CPUs of a team.
#[derive(Clone, Copy)]
pub struct TeamCpus {
    /// Empty if the system does not tell.
    all: CpuSet,
    layout: Layout,
}

#[derive(Clone, Copy)]
enum Layout {
    Shared,
    OneEach,
    /// As `ggml_numa_init` has chosen, or else shared.
    ByNumaNode,
}

impl TeamCpus {
    /// `caller` describes the calling thread.
    pub fn of(caller: &Caller) -> Self {
        CHANGE.with_borrow(|change| change.as_ref()?.granted).unwrap_or_else(|| {
            let own = caller.placement.cpus;
            Self { all: openmp::cpus_before_binding(own).unwrap_or(own), layout: Layout::ByNumaNode }
        })
    }

    /// The threads that can run at once.
    pub fn parallelism(&self) -> usize {
        let cpus = match self.all.len() {
            0 => std::thread::available_parallelism().map_or(usize::MAX, usize::from),
            1 => return 1,
            cpus => cpus,
        };
        cpus.min(cgroup::threads().unwrap_or(usize::MAX))
    }

    /// Moves the caller to its node, if `ggml_numa_init` gives it one.
    pub fn visit_node(&self) -> Option<NodeVisit> {
        let has_node = matches!(self.layout, Layout::ByNumaNode) && !threads::numa_nodes().is_empty();
        has_node.then(|| NodeVisit::to(self.of_thread(0)))?
    }

    /// The caller is thread 0.
    pub fn of_thread(&self, thread: usize) -> CpuSet {
        let all = self.all;
        let own: CpuSet = match self.layout {
            Layout::Shared => all,
            Layout::OneEach => all.iter().cycle().skip(thread).take(1).collect(),
            Layout::ByNumaNode => {
                threads::numa_cpus(thread).map_or(all, |node| node.iter().filter(|&cpu| all.contains(cpu)).collect())
            }
        };
        if own.is_empty() { all } else { own }
    }
}

/// How many threads a team of the calling thread can run at once.
pub fn usable_threads() -> usize {
    let caller = Caller { placement: Placement::current(), stack_bytes: 0, follows_numa: false };
    TeamCpus::of(&caller).parallelism()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visit_moves_the_caller_but_not_the_teams_that_it_makes() {
        let (thread, own) = (Thread::current(), Thread::current().cpus());
        let node: CpuSet = own.iter().take(1).collect();
        let visit = NodeVisit::to(node);
        assert!(visit.is_some() && NodeVisit::to(own).is_none());
        assert_eq!([thread.cpus(), Placement::current().cpus], [node, own]);
        drop(visit);
        assert_eq!(thread.cpus(), own);
    }

    #[test]
    fn strict_threads_take_the_cpus_in_turn() {
        let cpus = TeamCpus { all: CpuSet::parse("2,5,70"), layout: Layout::OneEach };
        assert_eq!([0, 1, 2, 3].map(|thread| cpus.of_thread(thread)), ["2", "5", "70", "2"].map(CpuSet::parse));
    }
}
