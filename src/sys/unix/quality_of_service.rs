//! Thread priorities as macOS has them. A thread's class also decides whether it runs on the performance cores.

use std::ffi::{c_int, c_uint};

use crate::log::{self, Level};

// The classes of <sys/qos.h>, in ascending order.
const UNSPECIFIED: c_uint = 0;
const UTILITY: c_uint = 0x11;
const DEFAULT: c_uint = 0x15;
const USER_INITIATED: c_uint = 0x19;
const USER_INTERACTIVE: c_uint = 0x21;

// The crate libc makes the class an enum, which lacks values that the system can return.
unsafe extern "C" {
    safe fn qos_class_self() -> c_uint;
    safe fn pthread_set_qos_class_self_np(class: c_uint, relative_priority: c_int) -> c_int;
}

/// A thread's claim on the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduling(c_uint);

impl Scheduling {
    pub fn current() -> Self {
        Self(Some(qos_class_self()).filter(|&class| class != UNSPECIFIED).unwrap_or(DEFAULT))
    }

    /// Called on a new thread. Somebody waits for its work, unless its starter has chosen a class.
    pub fn begin_helper(self) {
        Self(if self.0 == DEFAULT { USER_INITIATED } else { self.0 }).apply();
    }

    /// Only Windows throttles a thread apart from its priority.
    #[inline]
    pub fn ask_for_full_speed() {}

    /// With a `ggml_sched_priority`. Zero changes nothing.
    pub fn with_priority(self, priority: i32) -> Self {
        match priority {
            ..0 => Self(UTILITY),
            0 => self,
            _ => Self(USER_INTERACTIVE),
        }
    }

    /// Gives the calling thread this class.
    pub fn apply(self) {
        let code = pthread_set_qos_class_self_np(self.0, 0);
        if code != 0 {
            let cause = std::io::Error::from_raw_os_error(code);
            log::line(Level::Warn, format_args!("cannot give a thread quality of service {:#x}: {cause}", self.0));
        }
    }
}
