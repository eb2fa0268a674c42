//! Linux, macOS and their relatives.

pub mod files;
pub mod library;
#[cfg(any(target_vendor = "apple", test))]
mod mac;
pub mod machine;
pub mod memory;
pub mod openmp;
#[cfg_attr(target_vendor = "apple", path = "quality_of_service.rs")]
pub mod scheduling;
pub mod threads;
pub mod time;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A number that differs between a process and all its ancestors that have asked for it. It costs no system call.
#[inline]
pub fn generation() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    // Counting twice is harmless. A `Once` is not: a child would wait for the thread that was running it.
    if !IS_COUNTING.load(Acquire) {
        // SAFETY: the handler only touches an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
        IS_COUNTING.store(true, Release);
    }
    FORKS.load(Relaxed)
}
