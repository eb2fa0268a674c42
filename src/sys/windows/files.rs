//! Paths, C streams, and what saving a file needs of the system.

use std::ffi::{CStr, c_int};
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Component, Path, Prefix};

use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ};

use crate::error::Result;

/// A mapped file cannot be replaced, but can be written to. Emptying it fails before its readers see any change.
pub const EMPTIES_BEFORE_OVERWRITING: bool = true;

unsafe extern "C" {
    #[link_name = "_fseeki64"]
    pub fn seek(file: *mut libc::FILE, offset: i64, origin: c_int) -> c_int;
    #[link_name = "_ftelli64"]
    pub fn tell(file: *mut libc::FILE) -> i64;
    fn _wfopen(path: *const u16, mode: *const u16) -> *mut libc::FILE;
    fn _set_errno(code: c_int) -> c_int;
}

/// A path as C gives it: in UTF-8, whatever the code page is.
pub fn path_of(name: &CStr) -> Result<&Path> {
    name.to_str().map(Path::new).map_err(|_| error!("the path {name:?} is not UTF-8"))
}

/// C's `fopen`, for a path in UTF-8.
pub fn open_stream(path: &CStr, mode: &CStr) -> *mut libc::FILE {
    let wide = |text: &CStr| Some(text.to_str().ok()?.encode_utf16().chain([0]).collect::<Vec<_>>());
    // SAFETY: both strings are terminated.
    unsafe {
        let Some((path, mode)) = wide(path).zip(wide(mode)) else {
            _set_errno(libc::EILSEQ);
            return std::ptr::null_mut();
        };
        _wfopen(path.as_ptr(), mode.as_ptr())
    }
}

/// Whether `path` stands for a device or a pipe, as `NUL` does.
pub fn names_no_entry(path: &Path) -> bool {
    let is_device = |start| matches!(start, Component::Prefix(prefix) if matches!(prefix.kind(), Prefix::DeviceNS(_)));
    std::path::absolute(path).unwrap_or_default().components().next().is_some_and(is_device)
}

/// Whether a call failed because somebody has the file open.
pub fn is_in_use(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32)
}

/// Whether somebody holds a handle that can write to the file. After a rename it would lead to the old contents.
pub fn is_open_for_writing(path: &Path, _: &Metadata) -> bool {
    let excluding_writers = OpenOptions::new().read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE).open(path);
    excluding_writers.is_err_and(|error| is_in_use(&error))
}

/// Waits until the file's contents are stored.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub fn options_for_draft(_: bool) -> OpenOptions {
    OpenOptions::new().read(true).write(true).clone()
}

/// A new file has the access rights that its folder hands down.
pub fn copy_ownership(_: &Metadata, _: &File) {}
