//! The machine's processor and memory.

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

#[cfg(target_vendor = "apple")]
pub use apple::{performance_cores, processor_name};

#[cfg(target_vendor = "apple")]
mod apple {
    use std::ffi::CStr;
    use std::sync::LazyLock;

    pub fn processor_name() -> Option<String> {
        let name: [u8; 256] = system_value(c"machdep.cpu.brand_string")?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?.to_owned())
    }

    pub fn performance_cores() -> Option<usize> {
        static CORES: LazyLock<Option<u32>> =
            LazyLock::new(|| system_value(c"hw.perflevel0.logicalcpu").map(u32::from_ne_bytes));
        CORES.map(|cores| cores.max(1) as usize)
    }

    /// Padded with zeros.
    fn system_value<const N: usize>(name: &CStr) -> Option<[u8; N]> {
        let (mut value, mut len) = ([0; N], N);
        // SAFETY: the call writes at most `len` bytes, and sets nothing.
        let code =
            unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0) };
        (code == 0).then_some(value)
    }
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
    let available = listed_bytes("/proc/meminfo", "MemAvailable:").unwrap_or_else(physical_memory);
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
