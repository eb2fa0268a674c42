//! What the machine has: its processor's name and extensions, and its memory.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// The processor's model, where the system tells it.
pub fn processor_name() -> Option<String> {
    BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        (key.trim() == "model name").then(|| value.trim().to_owned())
    })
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
    available.min(own).min(super::cgroup::spare_memory().unwrap_or(usize::MAX))
}

/// Reads a line such as "VmData:  1234 kB".
fn listed_bytes(path: &str, key: &str) -> Option<usize> {
    let text = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    let kib = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    kib.parse::<usize>().ok()?.checked_mul(1024)
}

/// An extension of the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    Sse3,
    Ssse3,
    Avx,
    AvxVnni,
    Avx2,
    F16c,
    Fma,
    Bmi2,
    Avx512,
    Avx512Vbmi,
    Avx512Vnni,
    Avx512Bf16,
    AmxInt8,
    Neon,
    ArmFma,
    Fp16Vectors,
    DotProduct,
    MatmulInt8,
    Sve,
    Sme,
    Sme2,
    RiscvVectors,
    Vsx,
    Vxe,
    WasmSimd,
}

impl Extension {
    /// Whether the processor has it. Only those of x86-64 and AArch64 are detected.
    pub fn is_present(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;

        #[cfg(target_arch = "x86_64")]
        return match self {
            Self::Sse3 => has!("sse3"),
            Self::Ssse3 => has!("ssse3"),
            Self::Avx => has!("avx"),
            Self::AvxVnni => has!("avxvnni"),
            Self::Avx2 => has!("avx2"),
            Self::F16c => has!("f16c"),
            Self::Fma => has!("fma"),
            Self::Bmi2 => has!("bmi2"),
            Self::Avx512 => has!("avx512f"),
            Self::Avx512Vbmi => has!("avx512vbmi"),
            Self::Avx512Vnni => has!("avx512vnni"),
            Self::Avx512Bf16 => has!("avx512bf16"),
            // The macro cannot name AMX on stable Rust. AVX2 shows that leaf 7 exists.
            Self::AmxInt8 => has!("avx2") && std::arch::x86_64::__cpuid_count(7, 0).edx >> 25 & 1 == 1,
            _ => false,
        };
        #[cfg(target_arch = "aarch64")]
        return match self {
            Self::Neon | Self::ArmFma => has!("neon"),
            Self::Fp16Vectors => has!("fp16"),
            Self::DotProduct => has!("dotprod"),
            Self::MatmulInt8 => has!("i8mm"),
            Self::Sve => has!("sve"),
            // The macro cannot name SME on stable Rust.
            #[cfg(target_os = "linux")]
            Self::Sme | Self::Sme2 => {
                // SAFETY: `getauxval` only reads its argument.
                let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
                capabilities >> (if self == Self::Sme { 23 } else { 37 }) & 1 == 1
            }
            _ => false,
        };
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        false
    }

    /// The bytes in a vector of an extension whose width varies between processors; 0 if it is not present.
    pub fn vector_bytes(self) -> usize {
        #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
        if self == Self::Sve && self.is_present() {
            const PR_SVE_GET_VL: libc::c_int = 51;
            // SAFETY: this request takes no further arguments.
            return unsafe { libc::prctl(PR_SVE_GET_VL) }.max(0) as usize & 0xffff;
        }
        0
    }
}
