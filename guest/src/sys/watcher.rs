//! What we tell the process that `ggml-rs run` leaves behind. `cli/src/watcher.rs` lists the messages.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

/// Says that we have met a ggml.
pub fn tell_of_host() {
    tell("met");
}

/// Says that we have printed our line. A program that silences its ggml's log has also swallowed that line, so the watcher
/// prints it instead.
pub fn tell_of_line(line: &str) {
    let device = |path| std::fs::metadata(path).ok().map(|file| file.rdev());
    let is_silenced = device("/proc/self/fd/2") == device("/dev/null");
    tell(&format!("said {}", if is_silenced { line } else { "" }));
}

/// The name of its socket, which starts with the program's process number and a dash.
fn watcher() -> Option<String> {
    std::env::var("GGML_RS_WATCHER").ok()
}

/// Waits until the watcher has printed what it has to, so that it comes before the shell's next prompt. It may be gone.
fn tell(message: &str) -> Option<usize> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(watcher()?).ok()?).ok()?;
    stream.write_all(message.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(1))).and_then(|()| stream.read(&mut [0])).ok()
}

/// Says how the program ends, if this process is the one that the command has become.
#[cfg(target_env = "gnu")]
pub fn tell_of_exit(has_succeeded: bool) {
    if watcher().is_some_and(|name| name.starts_with(&format!("{}-", std::process::id()))) {
        tell(if has_succeeded { "succeeded" } else { "failed" });
    }
}
