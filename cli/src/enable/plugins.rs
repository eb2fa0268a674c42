//! Puts the guest among a build's CPU plugins.

use std::collections::BTreeSet;
use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use object::{Architecture, Object, ReadCache};
use walkdir::WalkDir;

use super::{put, remove};
use crate::plugin_name;
use crate::prefix::{GUEST, LIBRARY_OF_GUEST, Prefix};

const ARCHITECTURE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// The files in and below `place` whose names `fit`. Folders that cannot be read hold nothing for this user.
fn files_in(place: &Path, fit: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(place).sort_by_file_name().into_iter().flatten();
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(&fit)).map(walkdir::DirEntry::into_path)
}

/// The folders in and below `place` that hold CPU plugins for this processor.
pub fn folders_in(place: &Path) -> BTreeSet<PathBuf> {
    let is_cpu_library = |name: &str| name != GUEST && plugin_name::is_of_cpu(name);
    files_in(place, is_cpu_library)
        .filter(|file| is_plugin(file))
        .filter_map(|file| Some(file.parent()?.into()))
        .collect()
}

/// A CPU library that programs link to has the same name. Beside one, the guest would become a second CPU backend.
fn is_plugin(path: &Path) -> bool {
    let Ok(bytes) = fs::File::open(path).map(ReadCache::new) else { return false };
    object::File::parse(&bytes).is_ok_and(|file| {
        let mut exports = file.exports().into_iter().flatten().flatten();
        file.architecture() == ARCHITECTURE
            && exports.any(|export| export.name().into_name() == Some(b"ggml_backend_init"))
    })
}

pub fn add(folder: &Path, copies: bool, prefix: &Prefix) -> Result<(), String> {
    // Only an administrator may make links on Windows.
    if !copies && cfg!(unix) {
        put(&folder.join(GUEST), |new| symlink(prefix.guest(), new))?;
        return remove(&folder.join(LIBRARY_OF_GUEST)).map(drop);
    }
    // The library comes first, so that the guest never lacks it.
    let files = [(LIBRARY_OF_GUEST, prefix.library()), (GUEST, prefix.guest())];
    files.iter().try_for_each(|(name, source)| put(&folder.join(name), |new| fs::copy(source, new).map(drop)))
}

/// Returns whether there was anything to remove.
pub fn remove_from(place: &Path) -> Result<bool, String> {
    // An installation of ours may lie in the place too.
    let is_installed =
        |file: &PathBuf| file.parent().is_some_and(|folder| folder.ends_with(Path::new("lib").join("ggml-rs")));
    let own = files_in(place, |name| [GUEST, LIBRARY_OF_GUEST].contains(&name));
    let own: Vec<_> =
        own.filter(|file| !file.canonicalize().is_ok_and(|real| !file.is_symlink() && is_installed(&real))).collect();
    own.iter().try_for_each(|file| remove(file).map(drop))?;
    Ok(!own.is_empty())
}
