//! Where threads run: affinity, priority, stacks and NUMA nodes. These are wishes, so a refusal is only logged.

use std::cell::Cell;
use std::sync::OnceLock;
use std::thread::JoinHandle;

use super::cpu_set::CpuSet;
pub use super::os::scheduling::Scheduling;
use super::os::threads as os;
use crate::log::{self, Level};
use crate::raw::Raw;

/// How to spread worker threads over NUMA nodes.
///
/// C: enum ggml_numa_strategy in ggml-cpu.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumaStrategy {
    Disabled = 0,
    /// Gives the workers to the nodes in turn.
    Distribute = 1,
    /// Keeps the workers on the node of the thread that calls `ggml_numa_init`.
    Isolate = 2,
    /// Keeps the placement that the process was started with.
    Numactl = 3,
    /// Reserved; places nothing.
    Mirror = 4,
}
c_enum!(NumaStrategy, "NUMA strategy", [Disabled, Distribute, Isolate, Numactl, Mirror]);

/// C: enum ggml_numa_strategy
pub type RawNumaStrategy = Raw<NumaStrategy>;

struct Numa {
    nodes: usize,
    /// The CPU sets that workers take in turn.
    placements: Vec<CpuSet>,
    /// The node of each of those.
    used: Vec<usize>,
}

static NUMA: OnceLock<Numa> = OnceLock::new();

/// Only the first call counts.
pub fn init_numa(strategy: NumaStrategy) {
    NUMA.get_or_init(|| {
        let cpus = |node| std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).ok();
        let mut placements: Vec<_> = (0..).map_while(cpus).map(|list| CpuSet::parse(&list)).enumerate().collect();
        let nodes = placements.len();
        placements.retain(|(_, cpus)| match strategy {
            NumaStrategy::Distribute => nodes > 1 && !cpus.is_empty(),
            NumaStrategy::Isolate => nodes > 1 && os::current_cpu().is_some_and(|cpu| cpus.contains(cpu)),
            _ => false,
        });
        let (used, placements) = placements.into_iter().unzip();
        Numa { nodes, placements, used }
    });
}

pub fn is_numa() -> bool {
    NUMA.get().is_some_and(|numa| numa.nodes > 1)
}

/// The nodes that workers take in turn; none if the strategy places nothing.
#[inline]
pub fn numa_nodes() -> &'static [usize] {
    NUMA.get().map_or(&[], |numa| &numa.used)
}

/// The CPUs of the node that the NUMA strategy gives a worker, if it gives one.
pub fn numa_cpus(worker: usize) -> Option<CpuSet> {
    let placements = &NUMA.get()?.placements;
    Some(placements[worker.checked_rem(placements.len())?])
}

/// A thread that is running.
#[derive(Clone, Copy)]
pub struct Thread(os::Handle);

impl Thread {
    pub fn current() -> Self {
        Self(os::current())
    }

    /// # Safety
    /// The result is not used once `handle` is joined or dropped.
    pub unsafe fn of(handle: &JoinHandle<()>) -> Self {
        Self(os::handle_of(handle))
    }

    /// The CPUs that it may run on; empty if the system does not tell.
    pub fn cpus(self) -> CpuSet {
        os::cpus(self.0)
    }

    /// Returns whether it is on `cpus` now, or on those of them that exist for this process. No CPUs leave it as it is.
    pub fn keep_on(self, cpus: CpuSet) -> bool {
        let outcome = if cpus.is_empty() || cpus == self.cpus() { Ok(()) } else { os::pin(self.0, &cpus) };
        let warn = |cause: &_| log::line(Level::Warn, format_args!("cannot keep a thread on CPUs {cpus:?}: {cause}"));
        outcome.inspect_err(warn).is_ok()
    }
}

/// Wraps the body of a new thread, so that it has the calling thread's claim on the processor.
pub fn as_helper(body: impl FnOnce() + Send) -> impl FnOnce() + Send {
    let scheduling = Scheduling::current();
    move || {
        scheduling.begin_helper();
        body()
    }
}

/// The stack for a helper of the calling thread, which runs the same custom ops: as large as the caller's own, and as
/// the default of a new thread.
pub fn helper_stack_bytes() -> usize {
    /// Linux's usual default. musl's is 128 KiB.
    const LEAST: usize = 8 << 20;
    /// The main thread's stack may have no limit.
    const MOST_COPIED: usize = 128 << 20;
    thread_local!(static KNOWN: Cell<usize> = const { Cell::new(0) });
    if KNOWN.get() == 0 {
        let [default, own] = os::stack_bytes();
        KNOWN.set(own.clamp(LEAST, MOST_COPIED).max(default));
    }
    KNOWN.get()
}
