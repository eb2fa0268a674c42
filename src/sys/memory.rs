//! Every allocation whose size comes from input, so that a refusal is an error and never an abort.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::ptr::NonNull;

use super::os::memory as os;
use crate::error::Result;

/// A cache line, and enough for any vector load.
pub const ALIGNMENT: usize = 64;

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
        Ok(Self { start: NonNull::new(os::allocate(len.max(1))).ok_or_else(|| refused(len))?, len })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Gives up ownership, until [`Self::free_raw`].
    pub fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }

    /// # Safety
    /// `start` is null, or came from [`Self::into_raw`] and is not used again.
    pub unsafe fn free_raw(start: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { os::free(start.cast()) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the pointer has no other owner.
        unsafe { Self::free_raw(self.as_ptr()) }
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
