//! Where threads run: affinity, priority, stacks and NUMA nodes. These are wishes, so a refusal is only logged.

use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::sync::OnceLock;
use std::thread::JoinHandle;

use super::cpu_set::CpuSet;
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
pub struct Thread(libc::pthread_t);

impl Thread {
    pub fn current() -> Self {
        // SAFETY: the call has no arguments.
        Self(unsafe { libc::pthread_self() })
    }

    /// # Safety
    /// The result is not used once `handle` is joined or dropped.
    pub unsafe fn of(handle: &JoinHandle<()>) -> Self {
        Self(handle.as_pthread_t() as libc::pthread_t)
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

/// A thread's claim on the processor. A new thread inherits it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    policy: i32,
    level: i32,
    nice: i32,
}

impl Scheduling {
    pub fn current() -> Self {
        os::scheduling()
    }

    /// With a `ggml_sched_priority`. Zero changes nothing.
    pub fn with_priority(self, priority: i32) -> Self {
        let (policy, level) = match priority {
            ..0 => (os::BATCH_POLICY, 0),
            0 => return self,
            1 => (libc::SCHED_FIFO, 40),
            2 => (libc::SCHED_FIFO, 80),
            _ => (libc::SCHED_FIFO, 90),
        };
        Self { policy, level, ..self }
    }

    /// Gives the calling thread this policy and level.
    pub fn apply(self) {
        let Self { policy, level, .. } = self;
        // SAFETY: the parameters are plain integers, and outlive the call.
        let code = unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            parameters.sched_priority = level;
            libc::pthread_setschedparam(libc::pthread_self(), policy, &parameters)
        };
        if code != 0 {
            let cause = std::io::Error::from_raw_os_error(code);
            log::line(Level::Warn, format_args!("cannot give a thread policy {policy} at priority {level}: {cause}"));
        }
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

#[cfg(target_os = "linux")]
mod os {
    use std::io::{Error, Result};

    use super::{CpuSet, Scheduling};

    pub const BATCH_POLICY: i32 = libc::SCHED_BATCH;

    pub fn current_cpu() -> Option<usize> {
        // SAFETY: the call has no arguments.
        unsafe { libc::sched_getcpu() }.try_into().ok()
    }

    pub fn cpus(thread: libc::pthread_t) -> CpuSet {
        let mut cpus = CpuSet::default();
        // SAFETY: the thread is running, and the set has this size and the system's layout.
        unsafe { libc::pthread_getaffinity_np(thread, size_of::<CpuSet>(), (&raw mut cpus).cast()) };
        cpus
    }

    pub fn pin(thread: libc::pthread_t, cpus: &CpuSet) -> Result<()> {
        // SAFETY: as above.
        match unsafe { libc::pthread_setaffinity_np(thread, size_of::<CpuSet>(), std::ptr::from_ref(cpus).cast()) } {
            0 => Ok(()),
            code => Err(Error::from_raw_os_error(code)),
        }
    }

    pub fn scheduling() -> Scheduling {
        // SAFETY: zeros are a valid `sched_attr`, and are the default if the call fails. It fills at most this size.
        let libc::sched_attr { sched_policy, sched_priority, sched_nice, .. } = unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<libc::sched_attr>(), 0);
            attributes
        };
        Scheduling { policy: sched_policy as i32, level: sched_priority as i32, nice: sched_nice }
    }

    /// Of a new thread, and of the calling one; 0 where it is not known.
    pub fn stack_bytes() -> [usize; 2] {
        // SAFETY: the attributes are read and destroyed only if the call has set them up.
        [false, true].map(|own| unsafe {
            let (mut attributes, mut bytes) = (std::mem::zeroed(), 0);
            let code = match own {
                true => libc::pthread_getattr_np(libc::pthread_self(), &mut attributes),
                false => libc::pthread_attr_init(&mut attributes),
            };
            if code == 0 {
                libc::pthread_attr_getstacksize(&attributes, &mut bytes);
                libc::pthread_attr_destroy(&mut attributes);
            }
            bytes
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io::{ErrorKind, Result};

    use super::{CpuSet, Scheduling};

    pub const BATCH_POLICY: i32 = libc::SCHED_OTHER;

    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn cpus(_: libc::pthread_t) -> CpuSet {
        CpuSet::default()
    }

    pub fn pin(_: libc::pthread_t, _: &CpuSet) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn scheduling() -> Scheduling {
        Scheduling { policy: libc::SCHED_OTHER, ..Scheduling::default() }
    }

    pub fn stack_bytes() -> [usize; 2] {
        [0; 2]
    }
}
