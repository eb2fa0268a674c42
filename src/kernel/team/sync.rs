//! What the board synchronizes with. `tests/board` puts loom's versions in its place, to check every interleaving.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};
pub use std::thread;

/// Polls of a few microseconds in all, after which a waiting thread starts to offer its core to others.
pub const SPINS: usize = 400;

/// The standard cell with the methods of loom's, which has to see when each access ends.
#[derive(Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
