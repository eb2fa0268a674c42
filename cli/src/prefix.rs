//! Where the command's libraries are installed.

use std::path::PathBuf;

const GUEST: &str = "lib/ggml-rs/libggml-cpu-rs.so";

pub struct Prefix(pub PathBuf);

impl Prefix {
    /// The folder above the command's. A wheel has a private one inside that, since a Python environment may hold
    /// another ggml's libraries and headers.
    pub fn find() -> Result<Self, String> {
        let command = std::env::current_exe().map_err(|error| format!("cannot tell where it is installed: {error}"))?;
        let root = command.ancestors().nth(2).unwrap_or(&command);
        let mut prefixes = [root.join("libexec/ggml-rs"), root.to_owned()].map(Self).into_iter();
        let missing = || format!("the installation is incomplete: {} is missing", root.join(GUEST).display());
        prefixes.find(|prefix| prefix.guest().exists()).ok_or_else(missing)
    }

    pub fn guest(&self) -> PathBuf {
        self.0.join(GUEST)
    }

    pub fn library(&self) -> PathBuf {
        self.0.join("lib/libggml-base.so.1")
    }
}
