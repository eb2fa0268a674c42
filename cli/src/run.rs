//! `ggml-rs run`. The command becomes the program, so signals, the exit status and the streams are the program's own.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::{Error, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Failure;
use crate::prefix::Prefix;
use crate::watcher::Watcher;

/// Returns only if the program cannot start.
pub fn replace_with(command: &[&OsString], quiet: bool, prefix: &Prefix) -> Failure {
    if let Err(message) = preload(&prefix.guest()) {
        return message.into();
    }
    if quiet {
        set("GGML_RS_QUIET", "1".as_ref());
    }
    let is_quiet = env::var_os("GGML_RS_QUIET").is_some_and(|value| !value.is_empty() && value != "0");
    // The program runs just as well without a watcher.
    let watcher = if is_quiet { None } else { Watcher::start(command[0]).ok() };
    watcher.as_ref().inspect(|watcher| set("GGML_RS_WATCHER", watcher.name.as_ref()));

    let words: Vec<_> = command.iter().filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the list ends in a null. `Command::exec` would reset SIGPIPE.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };
    let error = Error::last_os_error();
    watcher.inspect(Watcher::dismiss);
    // A shell gives these statuses too.
    let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    Failure { message: format!("cannot run {}: {error}", command[0].display()), status }
}

fn preload(guest: &Path) -> Result<(), String> {
    let has = |byte| guest.as_os_str().as_bytes().contains(&byte);
    if has(b':') || has(b';') && has(b' ') {
        return Err(format!(
            "the loader cannot preload {}; install in a path without a colon or semicolon",
            guest.display()
        ));
    }
    match (guest.parent(), guest.file_name()) {
        // A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. The folder holds no other library.
        (Some(folder), Some(name)) if has(b' ') => {
            append("LD_LIBRARY_PATH", folder.as_os_str());
            append("LD_PRELOAD", name);
        }
        _ => append("LD_PRELOAD", guest.as_os_str()),
    }
    Ok(())
}

/// Adds `entry` at the end of a list, since sanitizers and allocators need to come first.
fn append(variable: &str, entry: &OsStr) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !env::split_paths(&list).any(|listed| listed == entry) {
        list.extend((!list.is_empty()).then_some(":".as_ref()).into_iter().chain([entry]));
        set(variable, &list);
    }
}

fn set(variable: &str, value: &OsStr) {
    // SAFETY: the command has one thread.
    unsafe { env::set_var(variable, value) }
}
