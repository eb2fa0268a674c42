//! Paths, C streams, and what saving a file needs of the system.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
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
    // The descriptor itself is asked: on macOS, its entry in `/dev/fd` has the device number of that folder.
    let writes_to_file = |descriptor| {
        // SAFETY: zeros are a valid `stat`. The calls only look, and fail if the descriptor has been closed meanwhile.
        unsafe {
            let (flags, mut status) = (libc::fcntl(descriptor, libc::F_GETFL), std::mem::zeroed());
            (flags >= 0 && flags & libc::O_ACCMODE != libc::O_RDONLY && libc::fstat(descriptor, &mut status) == 0)
                && (status.st_dev, status.st_ino) == (file.dev() as _, file.ino() as _)
        }
    };
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(writes_to_file)
}

/// Waits until the file's contents are stored, as far as its file system can tell.
pub fn sync(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    let plain = || if unsafe { libc::fsync(file.as_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // On macOS the first also empties the drive's cache, which network shares refuse to do.
    if_refused(if_refused(file.sync_data(), plain), || Ok(()))
}

/// Other errors stand, since a second call would not report a failed write again.
fn if_refused(outcome: io::Result<()>, instead: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    const REFUSALS: [i32; 4] = [libc::ENOTSUP, libc::EOPNOTSUPP, libc::ENOTTY, libc::EINVAL];
    match outcome {
        Err(error) if error.raw_os_error().is_some_and(|code| REFUSALS.contains(&code)) => instead(),
        outcome => outcome,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_to_sync_is_no_error_but_a_full_disk_is() {
        if cfg!(target_os = "linux") {
            let cannot_sync = File::create("/dev/null").unwrap();
            assert!(cannot_sync.sync_data().is_err() && sync(&cannot_sync).is_ok());
        }
        let fails = |code| if_refused(Err(io::Error::from_raw_os_error(code)), || Ok(())).is_err();
        assert_eq!([libc::ENOTSUP, libc::ENOTTY, libc::ENOSPC, libc::EIO].map(fails), [false, false, true, true]);
    }
}
