//! Appends to a C++ `std::vector` of bytes without linking a C++ library.

use std::ffi::c_void;
use std::mem::transmute;

use crate::error::Result;

type Allocate = unsafe extern "C-unwind" fn(usize) -> *mut u8;
type Release = unsafe extern "C-unwind" fn(*mut u8);

/// libstdc++'s layout. Only C++ makes one, so the pointers are null or bound one block from `operator new`.
#[repr(C)]
pub struct ByteVector {
    start: *mut u8,
    end: *mut u8,
    capacity_end: *mut u8,
}

impl ByteVector {
    /// Adds `more` bytes, which `fill` writes. If it fails, the length stays as it was.
    pub fn append(&mut self, more: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        if more >= self.capacity_end.addr() - self.end.addr() {
            self.reallocate((self.end.addr() - self.start.addr()).saturating_add(more.max(1)))?;
        }
        // SAFETY: the block has room for `more` bytes after the end.
        unsafe {
            self.end.write_bytes(0, more);
            fill(std::slice::from_raw_parts_mut(self.end, more))?;
            self.end = self.end.add(more);
        }
        Ok(())
    }

    fn reallocate(&mut self, capacity: usize) -> Result<()> {
        let len = self.end.addr() - self.start.addr();
        // SAFETY: the names are those of `operator new(size_t)` and `operator delete(void *)`. Where the program keeps
        // them private, they are the library's own, which call `malloc` and `free`.
        unsafe {
            let [new, delete] = [c"_Znwm", c"_ZdlPv"].map(super::os::library::global_symbol);
            let operators = (!new.is_null() && !delete.is_null())
                .then(|| (transmute::<*mut c_void, Allocate>(new), transmute::<*mut c_void, Release>(delete)));
            let block = operators.map_or_else(|| libc::malloc(capacity).cast(), |(new, _)| new(capacity));
            if block.is_null() {
                return Err(super::memory::refused(capacity));
            }
            if !self.start.is_null() {
                block.copy_from_nonoverlapping(self.start, len);
                operators.map_or_else(|| libc::free(self.start.cast()), |(_, delete)| delete(self.start));
            }
            *self = Self { start: block, end: block.add(len), capacity_end: block.add(capacity) };
        }
        Ok(())
    }
}
