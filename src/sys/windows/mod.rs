//! Windows.

pub mod files;
pub mod library;
pub mod machine;
pub mod memory;
pub mod scheduling;
pub mod threads;
pub mod time;

use std::io;

use windows_sys::core::BOOL;

pub mod openmp {
    use crate::sys::cpu_set::CpuSet;

    /// A runtime that binds threads is not looked for.
    pub fn cpus_before_binding(_: CpuSet) -> Option<CpuSet> {
        None
    }
}

/// 1 once the process is ending. Windows has then killed the other threads, and the destructors of DLLs still run.
#[inline]
pub fn generation() -> usize {
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    usize::from(RtlDllShutdownInProgress() != 0)
}

fn checked(succeeded: BOOL) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
