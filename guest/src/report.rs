//! The lines that we print.

use std::fmt::Display;
use std::io::Write;

use crate::sys::watcher;

pub fn attached(host: &str, version: &str) {
    announce(format_args!("version {version} is the CPU backend of {host}"));
}

pub fn stepped_aside(host: &str, reason: &str) {
    announce(format_args!("leaving {host} as it is: {reason}"));
}

/// Says why a call returns `status`, even when quiet.
pub fn failure<S>(reason: impl Display, status: S) -> S {
    print(reason);
    status
}

fn announce(message: impl Display) {
    if std::env::var_os("GGML_RS_QUIET").is_none_or(|value| value.is_empty() || value == "0") {
        print(message);
    }
    watcher::tell_of_host();
}

fn print(message: impl Display) {
    // One write, so that the lines of several processes do not mix. There is nowhere to report that it failed.
    let _ = std::io::stderr().write_all(format!("ggml-rs: {message}\n").as_bytes());
}
