//! Rust's test runner cannot skip a test once it has started, and hides what a passing one prints.

use std::io::Write;

/// Prints a line that the runner does not hide.
pub fn announce(line: &str) {
    // The runner may be in the middle of a line of its own.
    std::io::stdout().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}

/// A test that cannot run here returns this. `c_tests/run` finds the line, and counts it as skipped and not as passed.
pub fn skip(reason: &str) {
    announce(&format!("skip {} ({reason})", std::thread::current().name().unwrap_or("a test")));
}
