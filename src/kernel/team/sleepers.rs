//! Puts idle helpers to sleep and wakes them again.
//!
//! Waking one takes a system call. The caller therefore wakes only two, and each of those wakes two more.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU8, fence, thread};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
/// Asleep, and to be woken by whoever gets to it.
const CALLED: u8 = 2;
const WOKEN_BY_EACH: usize = 2;

/// Helpers count from 1.
pub struct Sleepers {
    /// Whoever else makes a helper's state `AWAKE` unparks it.
    states: Box<[AtomicU8]>,
    threads: Box<[OnceLock<thread::Thread>]>,
}

impl Sleepers {
    pub fn new(helpers: usize) -> Self {
        Self {
            states: (0..helpers).map(|_| AtomicU8::new(AWAKE)).collect(),
            threads: (0..helpers).map(|_| OnceLock::new()).collect(),
        }
    }

    /// Sleeps until the helper is woken, unless it `is_wanted` already. Whoever makes that true later calls
    /// [`Self::wake`], or unparks the helper.
    pub fn sleep(&self, helper: usize, is_wanted: impl Fn() -> bool, before_parking: impl FnOnce()) {
        let state = &self.states[helper - 1];
        self.threads[helper - 1].get_or_init(thread::current);
        state.swap(ASLEEP, Release);
        // Pairs with the fence in `wake`: either the caller sees the state, or we see its job here.
        fence(SeqCst);
        if !is_wanted() {
            before_parking();
            while state.load(Acquire) != AWAKE && !is_wanted() {
                thread::park();
            }
        }
        state.swap(AWAKE, Acquire);
        self.wake_some_of_the_called();
    }

    /// Wakes those of the first `wanted` helpers that sleep, for a job that was just posted.
    pub fn wake(&self, wanted: usize) {
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        let mut any_sleeps = false;
        for state in self.states[..wanted].iter().filter(|state| state.load(Relaxed) != AWAKE) {
            _ = state.compare_exchange(ASLEEP, CALLED, AcqRel, Acquire);
            any_sleeps = true;
        }
        if any_sleeps {
            self.wake_some_of_the_called();
        }
    }

    fn wake_some_of_the_called(&self) {
        let is_ours_to_wake = |state: &AtomicU8| {
            state.load(Relaxed) == CALLED && state.compare_exchange(CALLED, AWAKE, AcqRel, Relaxed).is_ok()
        };
        let ours = self.states.iter().zip(&self.threads).filter(|(state, _)| is_ours_to_wake(state));
        ours.take(WOKEN_BY_EACH).for_each(|(_, thread)| thread.get().expect("a sleeper has named itself").unpark());
    }
}
