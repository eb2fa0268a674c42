//! The machine's processor and memory.

#[cfg(target_vendor = "apple")]
use super::mac::this_machine::available_memory;
#[cfg(target_vendor = "apple")]
pub use super::mac::this_machine::{performance_cores, processor_name};

/// The processor's model, where the system tells it.
#[cfg(not(target_vendor = "apple"))]
pub fn processor_name() -> Option<String> {
    use std::io::{BufRead, BufReader};
    BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        (key.trim() == "model name").then(|| value.trim().to_owned())
    })
}

/// The number of fast cores, where work should leave the slow ones alone.
#[cfg(not(target_vendor = "apple"))]
pub fn performance_cores() -> Option<usize> {
    None
}

#[cfg(not(target_vendor = "apple"))]
fn available_memory() -> Option<usize> {
    listed_bytes("/proc/meminfo", "MemAvailable:")
}

/// The bytes of physical memory.
pub fn physical_memory() -> usize {
    // SAFETY: `sysconf` only reads its argument.
    let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages.max(0) as usize).saturating_mul(page_size.max(0) as usize)
}

/// The bytes that the process can still allocate and use without swapping, or meeting a limit of its own or its container's.
pub fn spare_memory() -> usize {
    let under_limit = |resource, usage_key| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only fills in `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur as usize).saturating_sub(listed_bytes("/proc/self/status", usage_key).unwrap_or(0))
    };
    let available = available_memory().unwrap_or_else(physical_memory);
    let own = under_limit(libc::RLIMIT_DATA, "VmData:").min(under_limit(libc::RLIMIT_AS, "VmSize:"));
    available.min(own).min(crate::sys::cgroup::spare_memory().unwrap_or(usize::MAX))
}

/// Reads a line such as "VmData:  1234 kB".
fn listed_bytes(path: &str, key: &str) -> Option<usize> {
    let text = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    let kib = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    kib.parse::<usize>().ok()?.checked_mul(1024)
}
