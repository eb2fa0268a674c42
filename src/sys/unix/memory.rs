//! Aligned memory from the C allocator.

pub use libc::free;

use crate::sys::memory::ALIGNMENT;

const HUGE_PAGE: usize = 2 << 20;
/// Below this size the unused part of a huge page would be too large a share.
const HUGE_PAGES_FROM: usize = 4 * HUGE_PAGE;

/// Null if the system refuses.
pub fn allocate(len: usize) -> *mut u8 {
    let huge = len >= HUGE_PAGES_FROM;
    let mut start = std::ptr::null_mut();
    // SAFETY: both alignments are powers of two and multiples of the pointer size.
    if unsafe { libc::posix_memalign(&mut start, if huge { HUGE_PAGE } else { ALIGNMENT }, len) } != 0 {
        return std::ptr::null_mut();
    }
    #[cfg(target_os = "linux")]
    if huge {
        // SAFETY: the range is ours. This is advice, so a refusal is harmless.
        unsafe { libc::madvise(start, len - len % HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
    start.cast()
}
