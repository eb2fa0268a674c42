//! A C `FILE` as a Rust reader and writer.

use std::io::{self, Read, Write};
use std::ptr::NonNull;

pub use super::os::files::open_stream;
use super::os::files::{seek, tell};
use crate::error::Result;

pub struct Stream(NonNull<libc::FILE>);

impl Stream {
    /// # Safety
    /// `file` is null, or stays open while the stream is used.
    pub unsafe fn new(file: *mut libc::FILE) -> Result<Self> {
        NonNull::new(file).map(Self).ok_or_else(|| error!("the FILE is NULL"))
    }

    /// The position and the bytes after it; `None` if the stream cannot seek.
    pub fn rest(&mut self) -> Option<(u64, u64)> {
        let file = self.0.as_ptr();
        // SAFETY: the file is open.
        unsafe {
            let position = u64::try_from(tell(file)).ok()?;
            let end = (seek(file, 0, libc::SEEK_END) == 0).then(|| tell(file))?;
            seek(file, position as _, libc::SEEK_SET);
            Some((position, u64::try_from(end).ok()?.saturating_sub(position)))
        }
    }

    fn outcome(&self, moved: usize, wanted: usize) -> io::Result<usize> {
        // SAFETY: the file is open.
        if moved < wanted && unsafe { libc::ferror(self.0.as_ptr()) } != 0 {
            // Not `Interrupted`, which would be retried with some of the bytes already gone.
            return Err(io::Error::other(io::Error::last_os_error()));
        }
        Ok(moved)
    }
}

impl Read for Stream {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the file is open, and the target has that many bytes.
        self.outcome(unsafe { libc::fread(target.as_mut_ptr().cast(), 1, target.len(), self.0.as_ptr()) }, target.len())
    }
}

impl Write for Stream {
    fn write(&mut self, source: &[u8]) -> io::Result<usize> {
        // SAFETY: the file is open, and the source has that many bytes.
        self.outcome(unsafe { libc::fwrite(source.as_ptr().cast(), 1, source.len(), self.0.as_ptr()) }, source.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: the file is open.
        if unsafe { libc::fflush(self.0.as_ptr()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
