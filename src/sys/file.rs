//! Saving a file so that a failure leaves the earlier one whole.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::os::files as os;
pub use super::os::files::path_of;
use crate::error::Result;

/// The kernel's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;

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
    if let Some(earlier) = &earlier {
        // Renaming would get round a write protection.
        let file = OpenOptions::new().write(true).open(&target)?;
        // An empty file has nothing to lose, and whoever made it, as `mkstemp` does, may still hold it open.
        if earlier.len() == 0 {
            return fill(&file, write).inspect_err(|_| drop(file.set_len(0)));
        }
    }
    let mut draft = match Draft::beside(&target, earlier.as_ref()) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
            return fill(&File::create(path)?, write);
        }
        draft => draft?,
    };
    fill(draft.file(), write)?;
    if let Some(earlier) = &earlier {
        // Some file systems report a full disk only now.
        os::sync(draft.file())?;
        if os::is_open_for_writing(&target, earlier) {
            return Ok(draft.copy_over(&target)?);
        }
    }
    match draft.rename_to(&target) {
        // A mount point, another user's file in a sticky directory, a file system without links, or an open file.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::ResourceBusy | ErrorKind::PermissionDenied | ErrorKind::Unsupported
            ) || os::is_in_use(&error) =>
        {
            Ok(draft.copy_over(&target)?)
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
        if os::names_no_entry(&path) {
            return None;
        }
        let Ok(link) = fs::read_link(&path) else { return Some(path) };
        path = path.parent()?.join(link);
    }
    None
}

#[cfg(all(test, unix))]
mod tests {
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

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
    fn a_file_held_for_writing_gets_each_save_and_one_held_for_reading_none() {
        let held = tempfile::NamedTempFile::new().unwrap();
        let contents = |mut file: &File| io::Seek::rewind(&mut file).and_then(|()| io::read_to_string(file)).unwrap();
        let fail = |out: &mut dyn Write| {
            out.write_all(&[0; 100_000])?;
            bail!(Io: "the disk is full")
        };
        let mut earlier = "";
        for text in ["first", "the longest of all", "short"] {
            assert!(save(held.path(), fail).is_err());
            assert_eq!(contents(held.as_file()), earlier);
            save(held.path(), |out| Ok(out.write_all(text.as_bytes())?)).unwrap();
            assert_eq!(contents(held.as_file()), text);
            earlier = text;
        }
        let path = held.into_temp_path();
        let reader = File::open(&path).unwrap();
        save(&path, |out| Ok(out.write_all(b"last")?)).unwrap();
        assert_eq!([contents(&reader), fs::read_to_string(&path).unwrap()], ["short", "last"]);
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
