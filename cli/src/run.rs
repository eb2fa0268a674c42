//! `ggml-rs run`. The command becomes the program, so signals, the exit status and the streams are the program's own.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::Error;
use std::os::unix::ffi::OsStrExt;

use crate::Failure;
use crate::prefix::Prefix;
use crate::watcher::Watcher;

/// Returns only if the program cannot start.
pub fn replace_with(command: &[&OsString], quiet: bool, prefix: &Prefix) -> Failure {
    match prefix.preloading_environment() {
        Ok(variables) => variables.iter().for_each(|(variable, value)| set(variable, value)),
        Err(message) => return message.into(),
    }
    if quiet {
        set("GGML_RS_QUIET", "1".as_ref());
    }
    // The program runs just as well without a watcher.
    let watcher = if crate::switch::is_on("GGML_RS_QUIET") { None } else { Watcher::start(command[0]).ok() };
    watcher.as_ref().inspect(|watcher| set("GGML_RS_WATCHER", watcher.name.as_ref()));

    let words: Vec<_> = command.iter().filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the list ends in a null. `Command::exec` would reset SIGPIPE.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };
    let error = Error::last_os_error();
    watcher.inspect(Watcher::dismiss);
    Failure::to_start(command[0], &error)
}

fn set(variable: &str, value: &OsStr) {
    // SAFETY: the command has one thread.
    unsafe { env::set_var(variable, value) }
}
