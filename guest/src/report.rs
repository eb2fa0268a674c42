//! The lines that we print.

use std::fmt::Display;
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::switch;
use crate::sys::watcher;
use crate::trial::Trial;

pub static HAS_MET_HOST: AtomicBool = AtomicBool::new(false);

/// A line for the moment when a program first uses us, since loading a ggml does not mean computing with it.
pub struct Announcement {
    kind: &'static str,
    message: String,
    once: Once,
}

impl Announcement {
    pub fn new(kind: &'static str, message: String) -> Self {
        Self { kind, message, once: Once::new() }
    }

    pub fn make(&self) {
        self.once.call_once(|| announce(self.kind, &self.message));
    }
}

pub fn met_host() {
    HAS_MET_HOST.store(true, Ordering::Relaxed);
    Trial::get().inspect(|trial| trial.note(&[&"met"]));
    watcher::tell_of_host();
}

pub fn stepped_aside(host: &str, reason: &str) {
    announce("aside", &format!("leaving {host} as it is: {reason}"));
}

/// Says why a call returns `status`, even when quiet.
pub fn failure<S>(reason: impl Display, status: S) -> S {
    print(&format!("ggml-rs: {reason}\n"));
    status
}

/// `kind` is for `ggml-rs check`.
fn announce(kind: &str, message: &str) {
    Trial::get().inspect(|trial| trial.note(&[&kind, &message]));
    let line = if switch::is_on("GGML_RS_QUIET") { String::new() } else { format!("ggml-rs: {message}\n") };
    print(&line);
    watcher::tell_of_line(&line);
}

fn print(line: &str) {
    // One write, so that the lines of several processes do not mix. There is nowhere to report that it failed.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
