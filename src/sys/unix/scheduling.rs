//! Thread priorities as POSIX has them.

use crate::log::{self, Level};

#[cfg(target_os = "linux")]
const BATCH_POLICY: i32 = libc::SCHED_BATCH;
#[cfg(not(target_os = "linux"))]
const BATCH_POLICY: i32 = libc::SCHED_OTHER;

/// A thread's claim on the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    policy: i32,
    level: i32,
    nice: i32,
}

impl Scheduling {
    #[cfg(target_os = "linux")]
    pub fn current() -> Self {
        // SAFETY: zeros are a valid `sched_attr`, and are the default if the call fails. It fills at most this size.
        let libc::sched_attr { sched_policy, sched_priority, sched_nice, .. } = unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<libc::sched_attr>(), 0);
            attributes
        };
        Self { policy: sched_policy as i32, level: sched_priority as i32, nice: sched_nice }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn current() -> Self {
        Self { policy: libc::SCHED_OTHER, ..Self::default() }
    }

    /// Called on a new thread, which has inherited all of it.
    pub fn begin_helper(self) {}

    /// Only Windows throttles a thread apart from its priority.
    #[inline]
    pub fn ask_for_full_speed() {}

    /// With a `ggml_sched_priority`. Zero changes nothing.
    pub fn with_priority(self, priority: i32) -> Self {
        let (policy, level) = match priority {
            ..0 => (BATCH_POLICY, 0),
            0 => return self,
            1 => (libc::SCHED_FIFO, 40),
            2 => (libc::SCHED_FIFO, 80),
            _ => (libc::SCHED_FIFO, 90),
        };
        Self { policy, level, ..self }
    }

    /// Gives the calling thread this policy and level.
    pub fn apply(self) {
        let Self { policy, level, .. } = self;
        // SAFETY: the parameters are plain integers, and outlive the call.
        let code = unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            parameters.sched_priority = level;
            libc::pthread_setschedparam(libc::pthread_self(), policy, &parameters)
        };
        if code != 0 {
            let cause = std::io::Error::from_raw_os_error(code);
            log::line(Level::Warn, format_args!("cannot give a thread policy {policy} at priority {level}: {cause}"));
        }
    }
}
