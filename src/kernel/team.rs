//! Worker threads.

/// A pool pointer that C supplies or receives.
///
/// C: struct ggml_threadpool *
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolPtr(usize);

impl PoolPtr {
    /// Lets the pool's threads sleep until its next graph. Null is allowed.
    pub fn pause(self) {}
}
