//! State that must not cross `fork`. A child has one thread, so its parent's helpers are gone and a lock may be held for ever.
//! The same holds on Windows while a process ends, so that counts as a fork.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub use super::os::generation;

/// A value that starts afresh in a forked child. The parent's is neither used nor dropped there.
pub struct PerProcess<T> {
    /// Null, or a box with the generation that made the value.
    current: AtomicPtr<(usize, T)>,
    owned: PhantomData<T>,
}

impl<T: Default + Send> PerProcess<T> {
    #[cfg_attr(feature = "__internals", expect(clippy::new_without_default))]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(null_mut()), owned: PhantomData }
    }

    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: a box that was published lives as long as `self`.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(made_in, _)| *made_in == generation()) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((generation(), T::default())));
            if self.current.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was first, so nobody has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or a box, and no borrow of it is left.
        unsafe {
            if current.as_ref().is_some_and(|(made_in, _)| *made_in == generation()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
