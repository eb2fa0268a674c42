//! A file that is being written, and that disappears unless it takes the place of its target.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::os::files as os;

pub struct Draft {
    file: File,
    /// `None` while the file has no name. The system then removes it even if the process is killed.
    path: Option<PathBuf>,
}

impl Draft {
    /// An empty file in the directory of `target`, with the owner and the permissions of the `earlier` file there.
    pub fn beside(target: &Path, earlier: Option<&Metadata>) -> io::Result<Self> {
        let mut options = os::options_for_draft(earlier.is_some());
        let draft = match nameless::create(options.clone(), target) {
            Some(file) => Self { file, path: None },
            None => {
                let (file, path) = under_a_free_name(target, |path| options.create_new(true).open(path))?;
                Self { file, path: Some(path) }
            }
        };
        if let Some(earlier) = earlier {
            os::copy_ownership(earlier, &draft.file);
        }
        Ok(draft)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn rename_to(&mut self, target: &Path) -> io::Result<()> {
        // A link cannot replace a file, so a nameless draft gets a name of its own for a moment.
        let path = match self.path.take() {
            Some(path) => path,
            None => under_a_free_name(target, |path| nameless::link(&self.file, path))?.1,
        };
        fs::rename(&path, target).inspect_err(|_| self.path = Some(path))
    }

    /// Gives `target` the draft's contents, while it stays the same file.
    pub fn copy_over(&self, target: &Path) -> io::Result<()> {
        let output =
            OpenOptions::new().write(true).create(true).truncate(os::EMPTIES_BEFORE_OVERWRITING).open(target)?;
        let (old_len, new_len) = (output.metadata()?.len(), self.file.metadata()?.len());
        let copy = |start: u64, end: u64| {
            let (mut input, mut output) = (&self.file, &output);
            input.seek(SeekFrom::Start(start))?;
            output.seek(SeekFrom::Start(start))?;
            io::copy(&mut input.take(end - start), &mut output)
        };
        // The part that needs more room goes first, so that a full disk leaves the earlier contents whole.
        let common = old_len.min(new_len);
        copy(common, new_len).inspect_err(|_| drop(output.set_len(old_len)))?;
        copy(0, common)?;
        output.set_len(new_len)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}

/// Calls `create` with hidden names beside `target` until one is not taken.
fn under_a_free_name<T>(target: &Path, mut create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, PathBuf)> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    loop {
        let name = format!(".ggml-{}-{}.part", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let path = target.with_file_name(name);
        match create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            created => return Ok((created?, path)),
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    fn path_in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// `None` if the file system has no such files, or if there is no `/proc` to link one from.
    pub fn create(mut options: OpenOptions, target: &Path) -> Option<File> {
        let file = options.custom_flags(libc::O_TMPFILE).open(Path::new(".").join(target.parent()?)).ok()?;
        Path::new(&path_in_proc(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(path_in_proc(file))?, CString::new(path.as_os_str().as_bytes())?);
        // SAFETY: both paths are strings.
        let status = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_: OpenOptions, _: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
