//! `ggml-rs enable` and `disable`. They only add and remove files with names of our own, and list each change.

mod conda;
mod plugins;

use std::io;
use std::path::Path;

use crate::prefix::Prefix;

pub fn enable(place: &Path, copies: bool, prefix: &Prefix) -> Result<(), String> {
    let folders = plugins::folders_in(existing(place)?);
    let is_environment = conda::is_environment(place);
    if folders.is_empty() && !is_environment {
        let advice = if cfg!(windows) { "" } else { "; start the program with `ggml-rs run` instead" };
        return Err(format!(
            "{} holds no CPU plugin of ggml for this processor, and is no conda environment{advice}",
            place.display()
        ));
    }
    folders.iter().try_for_each(|folder| plugins::add(folder, copies, prefix))?;
    if is_environment {
        conda::add(place, prefix)?;
    }
    let which = if is_environment {
        "started in this environment, once it is activated again,"
    } else {
        "that load these plugins"
    };
    crate::print(&format!("Programs {which} now use ggml-rs. `ggml-rs disable {}` undoes this.\n", place.display()))
}

pub fn disable(place: &Path) -> Result<(), String> {
    let has_changed = plugins::remove_from(existing(place)?)? | conda::remove(place)?;
    let end = if has_changed { "no longer enabled" } else { "not enabled" };
    crate::print(&format!("ggml-rs is {end} in {}.\n", place.display()))
}

fn existing(place: &Path) -> Result<&Path, String> {
    place.read_dir().map(|_| place).map_err(|error| format!("cannot read the folder {}: {error}", place.display()))
}

/// Says that `path` has been changed, or why not. `verb` is such as "add", and `done` such as "added".
fn reported([verb, done]: [&str; 2], path: &Path, outcome: io::Result<()>) -> Result<(), String> {
    outcome.map_err(|error| format!("cannot {verb} {}: {error}", path.display()))?;
    crate::print(&format!("{done} {}\n", path.display()))
}

/// Has `make` create a file under another name, which then becomes `path`. A running program keeps the one that it has loaded.
fn put(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> Result<(), String> {
    let verbs = if path.symlink_metadata().is_ok() { ["replace", "replaced"] } else { ["add", "added"] };
    let made = tempfile::Builder::new().make_in(path.with_file_name("."), make);
    reported(verbs, path, made.and_then(|made| Ok(made.persist(path)?)))
}

/// Returns whether it was there.
fn remove(path: &Path) -> Result<bool, String> {
    let is_there = path.symlink_metadata().is_ok();
    if is_there {
        reported(["remove", "removed"], path, std::fs::remove_file(path))?;
    }
    Ok(is_there)
}
