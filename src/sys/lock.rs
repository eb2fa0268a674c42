//! A lock that C takes in one call and releases in another, so that no guard can stand for it.

use std::sync::{Condvar, Mutex, PoisonError};

#[derive(Default)]
pub struct ManualLock {
    held: Mutex<bool>,
    released: Condvar,
}

impl ManualLock {
    pub const fn new() -> Self {
        Self { held: Mutex::new(false), released: Condvar::new() }
    }

    pub fn acquire(&self) {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        *self.released.wait_while(held, |held| *held).unwrap_or_else(PoisonError::into_inner) = true;
    }

    pub fn release(&self) {
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.released.notify_one();
    }
}
