//! What `board.rs` imports from the rest of the library.

pub mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};
    pub use loom::thread;

    /// More polls would only multiply the schedules.
    pub const SPINS: usize = 1;

    /// Loom's, but a store is a swap. Loom lets a `fetch_add` that races with a store read the older value and yet come
    /// after the store, which the memory model forbids. A late claim would then erase the next job.
    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn store(&self, value: u64, order: std::sync::atomic::Ordering) {
            self.0.swap(value, order);
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

pub mod kernel {
    pub mod scratch {
        pub const KEPT_BY_SLEEPER: usize = 0;
        pub fn trim(_: usize) {}
    }
}

pub mod simd {
    pub mod prefetch {
        pub fn to_l2(_: *const u8) {}
    }
}

pub mod sys {
    pub mod float_mode {
        loom::thread_local!(static MODE: std::cell::Cell<u64> = 0.into());

        pub fn current() -> u64 {
            MODE.with(|mode| mode.get())
        }

        pub fn adopt(new: u64) {
            MODE.with(|mode| mode.set(new))
        }
    }

    pub mod fork {
        pub fn generation() -> usize {
            0
        }
    }

    pub mod unwind {
        pub fn guarded_by<G>(mut guard: G, body: impl FnOnce(&mut G)) {
            body(&mut guard)
        }
    }

    pub mod memory {
        pub const ALIGNMENT: usize = 64;
    }

    pub mod cpu_set {
        pub struct CpuSet;
    }

    pub mod threads {
        pub use std::convert::identity as as_helper;

        pub struct Thread;

        impl Thread {
            pub unsafe fn of(_: &loom::thread::JoinHandle<()>) -> Self {
                Self
            }

            pub fn keep_on(self, _: super::cpu_set::CpuSet) {}
        }
    }
}
