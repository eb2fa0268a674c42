//! Preloads the guest while a conda environment is active. conda, mamba and pixi run the scripts that we add.

use std::fs;
use std::path::{Path, PathBuf};

use super::{put, reported};
use crate::prefix::Prefix;

const ACTIVATE: &str = "etc/conda/activate.d/ggml-rs.sh";
const DEACTIVATE: &str = "etc/conda/deactivate.d/ggml-rs.sh";
const HEADING: &str = "# Written by `ggml-rs enable`. `ggml-rs disable` removes it.\n";
/// Starts a line of the activating script that names a folder which was not there before.
const CREATED: &str = "# Created: ";

/// Nothing can be preloaded on Windows.
pub fn is_environment(place: &Path) -> bool {
    cfg!(target_os = "linux") && place.join("conda-meta").is_dir()
}

fn created_folders(place: &Path) -> Vec<PathBuf> {
    let script = fs::read_to_string(place.join(ACTIVATE)).unwrap_or_default();
    script.lines().filter_map(|line| line.strip_prefix(CREATED)).map(PathBuf::from).collect()
}

pub fn add(place: &Path, prefix: &Prefix) -> Result<(), String> {
    let quoted = |path: &Path| {
        let quoted = path.to_str().and_then(|path| shlex::try_quote(path).ok());
        quoted.map(String::from).ok_or_else(|| format!("a script cannot name {}", path.display()))
    };
    let (guest, mut activate, mut deactivate) = (quoted(&prefix.guest())?, String::new(), String::new());
    for (variable, entry) in prefix.preloading()? {
        let entry = quoted(&entry)?;
        // The file is looked for because the loader would complain in every program once ggml-rs is uninstalled.
        activate += &format!(
            "if [ -f {guest} ]; then\n    case \":${{{variable}:-}}:\" in\n        *:{entry}:*) ;;\n        \
             *) export {variable}=\"${{{variable}:+${variable}:}}\"{entry} ;;\n    esac\nfi\n"
        );
        deactivate += &format!(
            "case \":${{{variable}:-}}:\" in\n    :{entry}:) unset {variable} ;;\n    *:{entry}:*)\n        \
             {variable}=:${variable}:\n        {variable}=${{{variable}%%:{entry}:*}}:${{{variable}#*:{entry}:}}\n        \
             {variable}=${{{variable}#:}}\n        {variable}=${{{variable}%:}} ;;\nesac\n"
        );
    }

    let mut created = created_folders(place);
    for script in [ACTIVATE, DEACTIVATE] {
        let folders: Vec<_> =
            Path::new(script).ancestors().skip(1).filter(|folder| !place.join(folder).exists()).collect();
        for folder in folders.into_iter().rev() {
            reported(["create", "created"], &place.join(folder), fs::create_dir(place.join(folder)))?;
            created.push(folder.into());
        }
    }
    let created: String = created.iter().map(|folder| format!("{CREATED}{}\n", folder.display())).collect();
    let scripts = [(DEACTIVATE, [HEADING, &deactivate].concat()), (ACTIVATE, [HEADING, &created, &activate].concat())];
    scripts.iter().try_for_each(|(name, text)| put(&place.join(name), |new| fs::write(new, text)))
}

/// Returns whether there was anything to remove.
pub fn remove(place: &Path) -> Result<bool, String> {
    let created = created_folders(place);
    let has_changed = super::remove(&place.join(ACTIVATE))? | super::remove(&place.join(DEACTIVATE))?;
    // A package may have put its own scripts there since.
    let is_empty = |folder: &PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    for folder in created.iter().rev().map(|folder| place.join(folder)).filter(is_empty) {
        reported(["remove", "removed"], &folder, fs::remove_dir(&folder))?;
    }
    Ok(has_changed)
}
