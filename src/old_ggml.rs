//! Refuses code that was built for another ggml and would run all the same: for 0.x, whose ops have other numbers, or
//! for another `GGML_MAX_NAME`, whose tensors have another layout.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Result;
use crate::sys::library::{Library, loaded_files, own_file};
use crate::sys::{elf, pe};
use crate::{failure, log};

/// Functions that tell the versions apart: one that every ggml has, one that only 0.x has, and one of ours.
const IN_ALL: &str = "ggml_init";
const IN_OLD: &str = "ggml_add1";
const IN_OURS: &str = "ggml_rs_set_recoverable";

/// What build.rs has made of `ggml_init` and of the `1` in `libggml-base.so.1`.
const OWN_INIT: &str = env!("GGML_RS_INIT_SYMBOL");
const OWN_VERSION: &str = env!("GGML_RS_SO_VERSION");

const ADVICE: &str = "To run a program that has its own ggml on ggml-rs, use `ggml-rs run PROGRAM`, without LD_PRELOAD or \
                      LD_LIBRARY_PATH pointing to ggml-rs";

/// The base library that `file` is linked to, unless that is known to be like this one. The plugin API's number does
/// not tell: 0.26 to 0.29 have the same.
fn old_base_of(file: &Path) -> Option<String> {
    let is_current = |name: &str| match name.split_once(".so.") {
        Some((_, version)) => version.split('.').next() == Some(OWN_VERSION),
        // Packages whose libraries have no version in their names keep them in one folder.
        None => {
            [OWN_INIT, IN_OLD, IN_OURS].map(|symbol| elf::exports(&file.with_file_name(name), symbol))
                == [true, false, false]
        }
    };
    elf::needed_libraries(file).into_iter().find(|name| name.starts_with("libggml-base") && !is_current(name))
}

/// Of the base libraries that are not like this one, those of ggml 1.x differ in the length of a name.
fn has_other_names(base: &str) -> bool {
    base.starts_with("libggml-base.so.1")
}

fn other_names(base: &str) -> String {
    format!("was built for {base}, which has another GGML_MAX_NAME than this library's {}", env!("GGML_RS_MAX_NAME"))
}

/// The version of ggml 0.x that a DLL was built for. The name of its base library does not tell, and ours may have
/// replaced that. Upstream writes its version into each DLL, though.
fn old_version_of_dll(file: &Path) -> Option<u16> {
    let is_base = |name: &String| name.to_ascii_lowercase().trim_start_matches("lib").starts_with("ggml-base");
    let base = pe::needed_libraries(file).into_iter().find(is_base)?;
    old_version(pe::version(file)?, pe::version(&file.with_file_name(base)))
}

/// A plugin without a version of ggml's goes by the base library beside it. Ggml's first was 0.9.
fn old_version(plugin: [u16; 2], base: Option<[u16; 2]>) -> Option<u16> {
    let of_old_ggml = |[major, minor]: [u16; 2]| (major == 0 && minor >= 9).then_some(minor);
    of_old_ggml(plugin).or_else(|| of_old_ggml(base.filter(|_| plugin[0] == 0)?))
}

pub fn refuse_plugin(file: &Path) -> Result<()> {
    if let Some(minor) = old_version_of_dll(file) {
        bail!(Unsupported: "it was built for ggml 0.{minor}, whose ops have other numbers than those of ggml 1.0");
    }
    match old_base_of(file) {
        Some(base) if has_other_names(&base) => bail!(Unsupported: "it {}", other_names(&base)),
        Some(base) => {
            bail!(Unsupported: "it was built for {base}, not for the libggml-base.so.1 of ggml 1.0. {ADVICE}")
        }
        None => Ok(()),
    }
}

/// Ends the process if its code for ggml 0.x has been bound to this library. Only the first call looks.
///
/// It is called for the first tensor or the first look at the registry, and no sooner: node-llama-cpp tries its
/// libraries in a child process first, and would hide the message.
#[inline]
pub fn refuse_its_programs() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if !HAS_LOOKED.load(Ordering::Relaxed) && !HAS_LOOKED.swap(true, Ordering::Relaxed) {
        look_at_loaded_files();
    }
}

/// Code for 0.x may live beside us as long as it keeps to its own ggml, as two Python packages do.
#[cold]
fn look_at_loaded_files() {
    let own = own_file();
    let leads_to_us = |library: &Library| library.definer(OWN_INIT).is_some_and(|file| Some(file) == own);
    let we_come_first = Library::loaded(Path::new("")).is_some_and(|global| leads_to_us(&global));
    for file in loaded_files() {
        let Some(library) = Library::loaded(&file) else { continue };
        let file = if file.as_os_str().is_empty() { std::env::current_exe().unwrap_or(file) } else { file };
        let holds_old_ggml =
            || !leads_to_us(&library) && library.definer(IN_ALL).is_some() && library.definer(IN_OLD).is_some();
        if !we_come_first && !leads_to_us(&library) {
            continue;
        }
        let fault = match old_base_of(&file) {
            Some(base) if has_other_names(&base) => other_names(&base),
            None if !holds_old_ggml() => continue,
            _ => format!(
                "was built for ggml 0.x, and would compute wrong results on this library, which is ggml 1.0. {ADVICE}"
            ),
        };
        failure::fatal(&log::c_text(format!("ggml-rs: {} {fault}.", file.display())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dll_is_old_by_its_own_version_or_else_by_that_of_its_base() {
        let (old, new, unset) = ([0, 29], [1, 0], [0, 0]);
        for base in [None, Some(old), Some(new), Some(unset)] {
            assert_eq!([old_version([0, 26], base), old_version(new, base)], [Some(26), None]);
            assert_eq!(old_version(unset, base), (base == Some(old)).then_some(29));
        }
    }
}
