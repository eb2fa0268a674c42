//! Aligned memory from the C allocator.

pub use libc::aligned_free as free;

use crate::sys::memory::ALIGNMENT;

/// Null if the system refuses.
pub fn allocate(len: usize) -> *mut u8 {
    // The allocator adds its padding to the size, and not every version checks the sum.
    if len > isize::MAX as usize {
        return std::ptr::null_mut();
    }
    // SAFETY: the alignment is a power of two.
    unsafe { libc::aligned_malloc(len, ALIGNMENT) }.cast()
}
