//! The machine's processor and memory.

use std::ptr::null_mut;

use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RegGetValueW};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::w;

/// The processor's model, where the system tells it.
pub fn processor_name() -> Option<String> {
    let (key, value) = (w!(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"), w!("ProcessorNameString"));
    let mut name = [0u16; 256];
    let (target, mut bytes) = (name.as_mut_ptr().cast(), size_of_val(&name) as u32);
    // SAFETY: both names are terminated, and the call writes at most that many bytes.
    let code = unsafe { RegGetValueW(HKEY_LOCAL_MACHINE, key, value, RRF_RT_REG_SZ, null_mut(), target, &mut bytes) };
    (code == 0).then(|| String::from_utf16_lossy(&name).trim_matches([' ', '\0']).to_owned())
}

/// The number of fast cores, where work should leave the slow ones alone.
pub fn performance_cores() -> Option<usize> {
    None
}

/// The bytes of physical memory.
pub fn physical_memory() -> usize {
    memory_status().ullTotalPhys as usize
}

/// The bytes that the process can still allocate and use without swapping.
pub fn spare_memory() -> usize {
    let status = memory_status();
    status.ullAvailPhys.min(status.ullAvailPageFile) as usize
}

fn memory_status() -> MEMORYSTATUSEX {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the call only fills in the struct, which states its size.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status
}
