//! POSIX threads. Only Linux lets a program choose their CPUs.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

pub use placement::{cpus, current_cpu, pin, stack_bytes};

pub type Handle = libc::pthread_t;

pub fn current() -> Handle {
    // SAFETY: the call has no arguments.
    unsafe { libc::pthread_self() }
}

pub fn handle_of(thread: &JoinHandle<()>) -> Handle {
    thread.as_pthread_t() as Handle
}

#[cfg(target_os = "linux")]
mod placement {
    use std::io::{Error, Result};

    use crate::sys::cpu_set::CpuSet;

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
mod placement {
    use std::io::{ErrorKind, Result};

    use crate::sys::cpu_set::CpuSet;

    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn cpus(_: libc::pthread_t) -> CpuSet {
        CpuSet::default()
    }

    pub fn pin(_: libc::pthread_t, _: &CpuSet) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn stack_bytes() -> [usize; 2] {
        [0; 2]
    }
}
