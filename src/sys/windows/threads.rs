//! Threads and their CPUs. Windows sorts CPUs into *groups* of up to 64, and we number them group after group.

use std::io::{ErrorKind, Result};
use std::ops::Range;
use std::os::windows::io::AsRawHandle;
use std::thread::JoinHandle;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::*;

use super::checked;
use crate::sys::cpu_set::CpuSet;

pub type Handle = HANDLE;

pub fn current() -> Handle {
    // SAFETY: the call has no arguments.
    unsafe { GetCurrentThread() }
}

pub fn handle_of(thread: &JoinHandle<()>) -> Handle {
    thread.as_raw_handle()
}

/// It serves NUMA placement, which only Linux has.
pub fn current_cpu() -> Option<usize> {
    None
}

/// The numbers of each group's CPUs.
fn groups() -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the calls only count.
    let sizes = unsafe { (0..GetActiveProcessorGroupCount()).map(|group| GetActiveProcessorCount(group) as usize) };
    sizes.scan(0, |start, size| Some(std::mem::replace(start, *start + size)..*start))
}

/// A thread that may use all of its group counts as free to use every group, which it is from Windows 11 on.
pub fn cpus(thread: Handle) -> CpuSet {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: the thread is running. If the call fails, the mask stays empty.
    unsafe { GetThreadGroupAffinity(thread, &mut affinity) };
    let group = groups().nth(affinity.Group.into()).unwrap_or_default();
    if affinity.Mask.count_ones() as usize == group.len() {
        return groups().flatten().collect();
    }
    group.enumerate().filter(|(bit, _)| affinity.Mask >> bit & 1 == 1).map(|(_, cpu)| cpu).collect()
}

/// A mask covers one group, so this takes the first that has any of `cpus`.
pub fn pin(thread: Handle, cpus: &CpuSet) -> Result<()> {
    let mask = |group: Range<usize>| group.enumerate().map(|(bit, cpu)| usize::from(cpus.contains(cpu)) << bit).sum();
    let mut masks = groups().map(mask).zip(0..);
    let (mask, group) = masks.find(|&(mask, _)| mask != 0).ok_or(ErrorKind::InvalidInput)?;
    let affinity = GROUP_AFFINITY { Mask: mask, Group: group, Reserved: [0; 3] };
    // SAFETY: the thread is running.
    checked(unsafe { SetThreadGroupAffinity(thread, &affinity, std::ptr::null_mut()) })
}

/// Of a new thread, and of the calling one; 0 where it is not known.
pub fn stack_bytes() -> [usize; 2] {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the call only fills in the two addresses.
    unsafe { GetCurrentThreadStackLimits(&mut low, &mut high) };
    [0, high - low]
}
