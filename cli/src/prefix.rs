//! Where the command's libraries are installed.

use std::path::{Path, PathBuf};

/// The guest's file, and the name that the library has beside a copy of it.
pub const GUEST: &str = if cfg!(windows) { "ggml-cpu-rs.dll" } else { "libggml-cpu-rs.so" };
pub const LIBRARY_OF_GUEST: &str = if cfg!(windows) { "ggml-rs.dll" } else { "libggml-rs.so" };

pub struct Prefix(pub PathBuf);

impl Prefix {
    /// The folder above the command's. A wheel has a private one inside that, since a Python environment may hold
    /// another ggml's libraries and headers.
    pub fn find() -> Result<Self, String> {
        let command = std::env::current_exe().map_err(|error| format!("cannot tell where it is installed: {error}"))?;
        let root = command.ancestors().nth(2).unwrap_or(&command);
        let private = |root: &Path| root.join("libexec").join("ggml-rs");
        // On Windows, `pip install --user` puts commands one folder deeper than the other files.
        let of_user = root.parent().filter(|_| cfg!(windows)).map(private);
        let missing = || format!("the installation is incomplete: {} is missing", Self(root.into()).guest().display());
        [private(root), root.into()]
            .into_iter()
            .chain(of_user)
            .map(Self)
            .find(|prefix| prefix.guest().exists())
            .ok_or_else(missing)
    }

    pub fn join(&self, parts: &[&str]) -> PathBuf {
        self.0.join(parts.iter().collect::<PathBuf>())
    }

    pub fn guest(&self) -> PathBuf {
        self.join(&["lib", "ggml-rs", GUEST])
    }

    pub fn library(&self) -> PathBuf {
        self.join(if cfg!(windows) { &["bin", "ggml-base.dll"] } else { &["lib", "libggml-base.so.1"] })
    }

    /// What to append to which of the loader's lists, for the guest to be preloaded. Windows has no such thing.
    pub fn preloading(&self) -> Result<Vec<(&'static str, PathBuf)>, String> {
        let guest = self.guest();
        let has = |letter| guest.as_os_str().as_encoded_bytes().contains(&letter);
        if cfg!(windows) {
            Ok(Vec::new())
        } else if has(b':') || has(b';') && has(b' ') {
            Err(format!(
                "the loader cannot preload {}; install in a path without a colon or semicolon",
                guest.display()
            ))
        } else if has(b' ') {
            // A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. The folder holds no other library.
            Ok(vec![("LD_LIBRARY_PATH", self.join(&["lib", "ggml-rs"])), ("LD_PRELOAD", GUEST.into())])
        } else {
            Ok(vec![("LD_PRELOAD", guest)])
        }
    }

    /// The variables of [`Self::preloading`] with their new values. We come last, since sanitizers and allocators need to
    /// come first.
    pub fn preloading_environment(&self) -> Result<Vec<(&'static str, std::ffi::OsString)>, String> {
        let appended = |(variable, entry): (&'static str, PathBuf)| {
            let mut list = std::env::var_os(variable).unwrap_or_default();
            if !std::env::split_paths(&list).any(|listed| listed == entry) {
                list.extend((!list.is_empty()).then_some(":".as_ref()).into_iter().chain([entry.as_os_str()]));
            }
            (variable, list)
        };
        Ok(self.preloading()?.into_iter().map(appended).collect())
    }
}
