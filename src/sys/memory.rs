//! Every allocation whose size comes from input, so that a refusal is an error and never an abort.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::ptr::NonNull;

use crate::error::Result;

/// A cache line, and enough for any vector load.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Below this size the unused part of a huge page would be too large a share.
const HUGE_PAGES_FROM: usize = 4 * HUGE_PAGE;

/// Owned, aligned, uninitialised memory from the C allocator.
pub struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a region is plain memory with a single owner.
unsafe impl Send for Region {}
// SAFETY: a shared region only hands out its address.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(len: usize) -> Result<Self> {
        let huge = len >= HUGE_PAGES_FROM;
        let mut start = std::ptr::null_mut();
        // SAFETY: both alignments are powers of two and multiples of the pointer size.
        let code = unsafe { libc::posix_memalign(&mut start, if huge { HUGE_PAGE } else { ALIGNMENT }, len.max(1)) };
        let start = NonNull::new(start.cast()).filter(|_| code == 0).ok_or_else(|| refused(len))?;
        #[cfg(target_os = "linux")]
        if huge {
            // SAFETY: the range is ours. This is advice, so a refusal is harmless.
            unsafe { libc::madvise(start.as_ptr() as *mut _, len - len % HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { start, len })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Gives up ownership; C's `free` releases the memory.
    pub fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `posix_memalign` and has no other owner.
        unsafe { libc::free(self.as_ptr().cast()) }
    }
}

/// An empty vector with room for `capacity` items.
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).map_err(|_| refused(capacity.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

pub fn try_to_vec<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = try_with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// `vec![value; len]`.
pub fn try_filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut items = try_with_capacity(len)?;
    items.resize(len, value);
    Ok(items)
}

/// `items.reserve(more)`.
#[inline]
pub fn try_reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(|_| refused(items.len().saturating_add(more).saturating_mul(size_of::<T>())))
}

/// `items.push(item)`.
#[inline]
pub fn try_push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    try_reserve(items, 1).map(|()| items.push(item))
}

/// `items.collect()`.
pub fn try_collect<T>(mut items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut collected = try_with_capacity(items.size_hint().0)?;
    items.try_for_each(|item| try_push(&mut collected, item))?;
    Ok(collected)
}

/// `map.insert(key, value)`.
pub fn try_insert<K: Hash + Eq, V>(map: &mut HashMap<K, V, impl BuildHasher>, key: K, value: V) -> Result<()> {
    map.try_reserve(1).map_err(|_| refused(2 * map.len() * size_of::<(K, V)>()))?;
    map.insert(key, value);
    Ok(())
}

pub fn refused(bytes: usize) -> crate::error::Error {
    error!(OutOfMemory: "the system refused {bytes} bytes of memory")
}
