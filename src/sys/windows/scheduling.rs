//! Thread priorities.

use std::cell::Cell;

use windows_sys::Win32::System::Threading::*;

use super::checked;
use crate::log::{self, Level};

/// A thread's claim on the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduling(THREAD_PRIORITY);

impl Scheduling {
    pub fn current() -> Self {
        // SAFETY: a thread's own handle is always valid.
        Self(unsafe { GetThreadPriority(GetCurrentThread()) })
    }

    /// Called on a new thread, which inherits nothing.
    pub fn begin_helper(self) {
        if self != Self::current() {
            self.apply();
        }
        Self::ask_for_full_speed();
    }

    /// Exempts the calling thread from power throttling for good, unless its priority is low. Otherwise Windows slows it
    /// down, or puts it on an efficiency core, when the program has no window in front.
    pub fn ask_for_full_speed() {
        thread_local!(static HAS_ASKED: Cell<bool> = const { Cell::new(false) });
        if HAS_ASKED.get() || Self::current().0 < THREAD_PRIORITY_NORMAL {
            return;
        }
        HAS_ASKED.set(true);
        let full_speed = THREAD_POWER_THROTTLING_STATE {
            Version: THREAD_POWER_THROTTLING_CURRENT_VERSION,
            ControlMask: THREAD_POWER_THROTTLING_EXECUTION_SPEED,
            StateMask: 0,
        };
        let (state, bytes) = ((&raw const full_speed).cast(), size_of_val(&full_speed) as u32);
        // SAFETY: the state has that size. A version of Windows that refuses it does not throttle.
        unsafe { SetThreadInformation(GetCurrentThread(), ThreadPowerThrottling, state, bytes) };
    }

    /// With a `ggml_sched_priority`. Zero changes nothing.
    pub fn with_priority(self, priority: i32) -> Self {
        match priority {
            ..0 => Self(THREAD_PRIORITY_BELOW_NORMAL),
            0 => self,
            1 => Self(THREAD_PRIORITY_ABOVE_NORMAL),
            2 => Self(THREAD_PRIORITY_HIGHEST),
            _ => Self(THREAD_PRIORITY_TIME_CRITICAL),
        }
    }

    /// Gives the calling thread this priority.
    pub fn apply(self) {
        // SAFETY: a thread's own handle is always valid.
        if let Err(cause) = checked(unsafe { SetThreadPriority(GetCurrentThread(), self.0) }) {
            log::line(Level::Warn, format_args!("cannot give a thread priority {}: {cause}", self.0));
        }
    }
}
