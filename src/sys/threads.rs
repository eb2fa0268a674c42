//! Where threads run: affinity, priority and NUMA nodes. These are wishes, so a refusal is only logged.

use std::sync::OnceLock;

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
    placements: Vec<Vec<usize>>,
}

static NUMA: OnceLock<Numa> = OnceLock::new();

/// Only the first call counts.
pub fn init_numa(strategy: NumaStrategy) {
    NUMA.get_or_init(|| {
        let cpus = |node| std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).ok();
        let mut placements: Vec<_> = (0..).map_while(cpus).map(|list| parse_cpu_list(&list)).collect();
        let nodes = placements.len();
        placements.retain(|cpus| match strategy {
            NumaStrategy::Distribute => nodes > 1 && !cpus.is_empty(),
            NumaStrategy::Isolate => nodes > 1 && os::current_cpu().is_some_and(|cpu| cpus.contains(&cpu)),
            _ => false,
        });
        Numa { nodes, placements }
    });
}

pub fn is_numa() -> bool {
    NUMA.get().is_some_and(|numa| numa.nodes > 1)
}

pub fn follow_numa_strategy(worker: usize) {
    if let Some(numa) = NUMA.get().filter(|numa| !numa.placements.is_empty()) {
        pin(&numa.placements[worker % numa.placements.len()]);
    }
}

/// Reads the kernel's notation, as in "0-3,8".
fn parse_cpu_list(list: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// Keeps the calling thread on `cpus`.
pub fn pin(cpus: &[usize]) {
    if let Err(cause) = os::pin(cpus) {
        log::line(Level::Warn, format_args!("cannot keep a thread on CPUs {cpus:?}: {cause}"));
    }
}

/// Gives the calling thread a `ggml_sched_priority`. Zero keeps what it has.
pub fn set_priority(priority: i32) {
    if priority != 0
        && let Err(cause) = os::set_priority(priority)
    {
        log::line(Level::Warn, format_args!("cannot give a thread priority {priority}: {cause}"));
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::io::{Error, Result};

    fn outcome(code: i32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(Error::from_raw_os_error(code)) }
    }

    pub fn current_cpu() -> Option<usize> {
        // SAFETY: the call has no arguments.
        unsafe { libc::sched_getcpu() }.try_into().ok()
    }

    pub fn pin(cpus: &[usize]) -> Result<()> {
        // SAFETY: zero is the empty set, and only CPUs that fit in it are added.
        outcome(unsafe {
            let mut set = std::mem::zeroed();
            cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize).for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            libc::pthread_setaffinity_np(libc::pthread_self(), size_of_val(&set), &set)
        })
    }

    pub fn set_priority(priority: i32) -> Result<()> {
        let (policy, level) = match priority {
            ..=0 => (libc::SCHED_BATCH, 0),
            1 => (libc::SCHED_FIFO, 40),
            2 => (libc::SCHED_FIFO, 80),
            _ => (libc::SCHED_FIFO, 90),
        };
        // SAFETY: the parameters are plain integers, and outlive the call.
        outcome(unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            parameters.sched_priority = level;
            libc::pthread_setschedparam(libc::pthread_self(), policy, &parameters)
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io::{ErrorKind, Result};

    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn pin(_: &[usize]) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn set_priority(_: i32) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_lists_expand() {
        assert_eq!(super::parse_cpu_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert!(super::parse_cpu_list("\n").is_empty());
    }
}
