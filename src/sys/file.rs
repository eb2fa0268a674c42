//! Saving a file so that a failure leaves the earlier one whole.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;

/// The kernel's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;

pub fn path_of(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

/// Gives `path` what `write` produces: in a new file beside it, which then takes its place, permissions and owner.
/// What cannot be replaced (a device, a pipe, a file in a read-only directory) is written in place.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error| error.context(format_args!("cannot write '{}'", path.display())))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let earlier = fs::metadata(path).ok();
    let Some(target) = link_target(path).filter(|_| earlier.as_ref().is_none_or(Metadata::is_file)) else {
        return fill(&File::create(path)?, write);
    };
    if earlier.is_some() {
        // Renaming would get round a write protection.
        OpenOptions::new().write(true).open(&target)?;
    }
    let draft = match Draft::beside(&target, earlier.as_ref()) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
            return fill(&File::create(path)?, write);
        }
        draft => draft?,
    };
    fill(&draft.file, write)?;
    if earlier.is_some() {
        // Some file systems report a full disk only now.
        draft.file.sync_data()?;
    }
    match fs::rename(&draft.path, &target) {
        // A mount point, or another user's file in a sticky directory.
        Err(error) if matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::PermissionDenied) => {
            io::copy(&mut File::open(&draft.path)?, &mut File::create(&target)?)?;
            Ok(())
        }
        renamed => Ok(renamed?),
    }
}

fn fill(file: &File, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, file);
    write(&mut output)?;
    Ok(output.flush()?)
}

/// Where the chain of links ends, whether or not a file is there. `None` for a loop, and for a name such as
/// `/dev/stdout`, which stands for an open descriptor rather than for a directory entry.
fn link_target(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return None;
        }
        let Ok(link) = fs::read_link(&path) else { return Some(path) };
        path = path.parent()?.join(link);
    }
    None
}

/// A new file that disappears unless it is renamed.
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn beside(target: &Path, earlier: Option<&Metadata>) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mode = if earlier.is_some() { 0o600 } else { 0o666 };
        let draft = loop {
            let name = format!(".ggml-{}-{}.part", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
            let path = target.with_file_name(name);
            match OpenOptions::new().write(true).create_new(true).mode(mode).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                file => break Self { file: file?, path },
            }
        };
        if let Some(earlier) = earlier {
            // Only root may give a file away, and some file systems have neither owners nor modes.
            let _ = fchown(&draft.file, None, Some(earlier.gid()));
            let _ = fchown(&draft.file, Some(earlier.uid()), None);
            let _ = draft.file.set_permissions(earlier.permissions());
        }
        Ok(draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After a rename there is nothing left to remove.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn saving_follows_links_keeps_modes_and_survives_failure() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        symlink("file", &link).unwrap();
        save(&link, |out| Ok(out.write_all(b"first")?)).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();

        let error = save(&link, |out| {
            out.write_all(&[0; 100_000])?;
            bail!(Io: "the disk is full")
        });
        assert!(error.unwrap_err().to_string().ends_with("link': the disk is full"));
        assert_eq!((fs::read(&file).unwrap(), fs::read_dir(dir.path()).unwrap().count()), (b"first".to_vec(), 2));

        save(&link, |out| Ok(out.write_all(b"second")?)).unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read(&file).unwrap(), file.metadata().unwrap().mode() & 0o777), (b"second".to_vec(), 0o640));
    }

    #[test]
    fn a_pipe_is_written_in_place() {
        use std::os::fd::AsRawFd;
        let (reader, writer) = io::pipe().unwrap();
        save(Path::new(&format!("/dev/fd/{}", writer.as_raw_fd())), |out| Ok(out.write_all(b"text")?)).unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap(), "text");
    }
}
