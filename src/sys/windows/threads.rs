//! Threads and their CPUs. `processor_groups.rs` explains the terms.

use std::io::{ErrorKind, Result};
use std::os::windows::io::AsRawHandle;
use std::sync::LazyLock;
use std::thread::JoinHandle;

use libloading::os::windows::Library;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::*;
use windows_sys::core::BOOL;

use super::checked;
use crate::sys::cpu_set::CpuSet;
use crate::sys::processor_groups::{Groups, Mask, Move};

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

/// The functions for a thread's selection. They are looked up, since Windows 10 would not load a DLL that imports them.
#[derive(Clone, Copy)]
struct Selector {
    get: unsafe extern "system" fn(Handle, *mut Mask, u16, *mut u16) -> BOOL,
    set: unsafe extern "system" fn(Handle, *const Mask, u16) -> BOOL,
}

/// `None` with a single group too. Its affinity can say all that is needed, and unlike a selection is binding.
static SELECTOR: LazyLock<Option<Selector>> = LazyLock::new(|| {
    let system = Library::open_already_loaded("kernel32.dll").ok().filter(|_| group_count() > 1)?;
    // SAFETY: these are the functions' types, and that DLL is never unloaded.
    unsafe {
        let get = *system.get(b"GetThreadSelectedCpuSetMasks").ok()?;
        Some(Selector { get, set: *system.get(b"SetThreadSelectedCpuSetMasks").ok()? })
    }
});

static GROUPS: LazyLock<Groups> = LazyLock::new(|| {
    // SAFETY: the call only counts.
    let sizes = (0..group_count()).map(|group| unsafe { GetActiveProcessorCount(group) } as usize);
    Groups::new(sizes, SELECTOR.is_some())
});

fn group_count() -> u16 {
    // SAFETY: the call only counts.
    unsafe { GetActiveProcessorGroupCount() }
}

fn affinity(thread: Handle) -> Mask {
    let mut affinity = Mask::default();
    // SAFETY: the thread is running, and a mask has the system's layout. If the call fails, it stays empty.
    unsafe { GetThreadGroupAffinity(thread, (&raw mut affinity).cast()) };
    affinity
}

/// The masks that the system does not fill in stay empty.
fn selection(thread: Handle) -> Vec<Mask> {
    let Some(selector) = *SELECTOR else { return Vec::new() };
    let mut masks = vec![Mask::default(); group_count().into()];
    // SAFETY: the thread is running, and the call writes at most that many masks.
    unsafe { (selector.get)(thread, masks.as_mut_ptr(), masks.len() as u16, &mut 0) };
    masks
}

pub fn cpus(thread: Handle) -> CpuSet {
    GROUPS.usable(affinity(thread), &selection(thread))
}

pub fn pin(thread: Handle, cpus: &CpuSet) -> Result<()> {
    checked(match GROUPS.move_to(cpus, affinity(thread)).ok_or(ErrorKind::InvalidInput)? {
        // SAFETY: the thread is running, and a mask has the system's layout.
        Move::Confine(mask) => unsafe {
            SetThreadGroupAffinity(thread, (&raw const mask).cast(), std::ptr::null_mut())
        },
        Move::Select(masks) => {
            let start = masks.first().map_or(std::ptr::null(), |_| masks.as_ptr());
            // SAFETY: as above, and there are that many masks.
            unsafe { (SELECTOR.ok_or(ErrorKind::Unsupported)?.set)(thread, start, masks.len() as u16) }
        }
    })
}

/// Of a new thread, and of the calling one; 0 where it is not known.
pub fn stack_bytes() -> [usize; 2] {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the call only fills in the two addresses.
    unsafe { GetCurrentThreadStackLimits(&mut low, &mut high) };
    [0, high - low]
}
