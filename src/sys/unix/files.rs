//! Paths, C streams, and what saving a file needs of the system.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

pub use libc::{fseeko as seek, ftello as tell};

use crate::error::Result;

pub const EMPTIES_BEFORE_OVERWRITING: bool = false;

/// A path as C gives it. Any bytes will do here.
pub fn path_of(name: &CStr) -> Result<&Path> {
    Ok(Path::new(OsStr::from_bytes(name.to_bytes())))
}

/// C's `fopen`.
pub fn open_stream(path: &CStr, mode: &CStr) -> *mut libc::FILE {
    // SAFETY: both are strings.
    unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) }
}

/// Whether `path` stands for an open descriptor.
pub fn names_no_entry(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev/fd")
}

/// Whether a rename failed because the target is open, which it never does here.
pub fn is_in_use(_: &io::Error) -> bool {
    false
}

/// Whether this process holds a descriptor that can write to `file`. After a rename it would lead to the old contents.
pub fn is_open_for_writing(_: &Path, file: &Metadata) -> bool {
    let is_file =
        |path: &Path| fs::metadata(path).is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()));
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten().filter(|entry| is_file(&entry.path()));
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|descriptor| {
        // SAFETY: this only reads flags, and fails if the descriptor has been closed meanwhile.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
        flags >= 0 && flags & libc::O_ACCMODE != libc::O_RDONLY
    })
}

/// The draft of an earlier file is private until it has that file's permissions.
pub fn options_for_draft(has_earlier: bool) -> OpenOptions {
    OpenOptions::new().read(true).write(true).mode(if has_earlier { 0o600 } else { 0o666 }).clone()
}

/// Only root may give a file away, and some file systems have neither owners nor modes.
pub fn copy_ownership(earlier: &Metadata, file: &File) {
    let _ = fchown(file, None, Some(earlier.gid()));
    let _ = fchown(file, Some(earlier.uid()), None);
    let _ = file.set_permissions(earlier.permissions());
}
