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

/// Only glibc tells a library the status with which the program exits. Elsewhere the watcher sees the end by itself.
#[cfg(target_env = "gnu")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    use std::ffi::c_int;
    unsafe extern "C" {
        safe fn on_exit(function: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn tell_of_exit(status: c_int, _: usize) {
        if watcher().is_some_and(|name| name.starts_with(&format!("{}-", std::process::id()))) {
            tell(if status == 0 { "succeeded" } else { "failed" });
        }
    }
    extern "C" fn register() {
        on_exit(tell_of_exit, 0);
    }
    register
};
