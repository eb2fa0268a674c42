//! Temporary memory, kept by each thread for its next kernel. Between graphs a thread keeps little, and a backend more.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::error::Result;
use crate::sys::memory::{ALIGNMENT, Region};

/// Regions above this size go back to the system rather than wait for reuse.
const LARGEST_KEPT: usize = 128 << 20;
/// What a thread keeps after a graph.
pub const KEPT_BY_CALLER: usize = 8 << 20;
/// What a helper keeps when it goes to sleep.
pub const KEPT_BY_SLEEPER: usize = 1 << 20;
const KEPT_IN_RESERVE: usize = 64 << 20;

thread_local! {
    /// Each has been initialised.
    static SPARE: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
}

/// A slice that starts on a cache line. It costs a few nanoseconds once a thread has warmed up.
pub struct Scratch<T> {
    region: ManuallyDrop<Region>,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// The contents are whatever an earlier kernel left.
    pub fn new(len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let bytes = len.saturating_mul(size_of::<T>());
        // A thread that is ending has no spares.
        let region = match SPARE.try_with(|spare| take_fitting(&mut spare.borrow_mut(), bytes)) {
            Ok(Some(region)) => region,
            _ => fresh(bytes)?,
        };
        Ok(Self { region: ManuallyDrop::new(region), len, items: PhantomData })
    }

    pub fn filled(value: T, len: usize) -> Result<Self> {
        let mut scratch = Self::new(len)?;
        scratch.fill(value);
        Ok(scratch)
    }

    /// For kernels whose workers write separate parts.
    pub(super) fn shared_ptr(&self) -> *mut T {
        self.region.as_ptr().cast()
    }
}

/// When none fits, the largest is released, so that a thread keeps no more regions than it has used at once.
fn take_fitting(spare: &mut Vec<Region>, bytes: usize) -> Option<Region> {
    let fitting = spare.iter().map(Region::size).enumerate().filter(|&(_, size)| size >= bytes);
    match fitting.min_by_key(|&(_, size)| size) {
        Some((index, _)) => Some(spare.swap_remove(index)),
        None => take_largest(spare).and(None),
    }
}

fn take_largest(spare: &mut Vec<Region>) -> Option<Region> {
    let largest = (0..spare.len()).max_by_key(|&index| spare[index].size())?;
    Some(spare.swap_remove(largest))
}

#[cold]
fn fresh(bytes: usize) -> Result<Region> {
    // Headroom, so that a slowly growing need does not allocate every time.
    let region = Region::new(bytes.saturating_add(bytes / 8).max(4096))?;
    // SAFETY: the region has this size.
    unsafe { region.as_ptr().write_bytes(0, region.size()) };
    Ok(region)
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let region = unsafe { ManuallyDrop::take(&mut self.region) };
        if region.size() <= LARGEST_KEPT {
            keep(region);
        }
    }
}

fn keep(region: Region) {
    let _ = SPARE.try_with(|spare| spare.borrow_mut().push(region));
}

/// Gives `take` this thread's largest spare regions, until at most `limit` bytes are left.
#[inline]
fn shed(limit: usize, mut take: impl FnMut(Region)) {
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        while spare.iter().map(Region::size).sum::<usize>() > limit {
            take(take_largest(&mut spare).expect("some region has these bytes"));
        }
    });
}

/// Frees this thread's spare memory, down to `limit` bytes.
#[inline]
pub fn trim(limit: usize) {
    shed(limit, drop);
}

/// Scratch memory that a backend holds from one graph to the next, and that goes when the backend does.
#[derive(Default)]
pub struct Reserve(Vec<Region>);

impl Reserve {
    /// Lends the memory to this thread for `body`, and then takes what the thread may not keep.
    pub fn lend<R>(&mut self, body: impl FnOnce() -> R) -> R {
        self.0.drain(..).for_each(keep);
        let (result, mut room) = (body(), KEPT_IN_RESERVE);
        shed(KEPT_BY_CALLER, |region| {
            if region.size() <= room {
                room -= region.size();
                self.0.push(region);
            }
        });
        result
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the region is large enough, aligned and initialised, and any bytes are a valid `Pod`.
        unsafe { std::slice::from_raw_parts(self.shared_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the region is ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.shared_ptr(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_holds_what_a_thread_may_not_keep() {
        let spare_bytes = || SPARE.with_borrow(|spare| spare.iter().map(Region::size).sum::<usize>());
        let work = || [1000, KEPT_BY_CALLER + 1].map(|len| Scratch::<u8>::new(len).unwrap()).map(|part| part.as_ptr());
        let mut reserve = Reserve::default();
        trim(0);
        let first = reserve.lend(work);
        assert!((1000..=KEPT_BY_CALLER).contains(&spare_bytes()) && reserve.0.len() == 1);
        assert_eq!(reserve.lend(work), first);
        trim(0);
        assert_eq!(spare_bytes(), 0);
    }
}
