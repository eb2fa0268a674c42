//! The lines that we print, and what we tell `ggml-rs run`.

use std::fmt::Display;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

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
    Watcher::find().inspect(|watcher| drop(watcher.tell(b'!')));
}

fn print(message: impl Display) {
    // One write, so that the lines of several processes do not mix. There is nowhere to report that it failed.
    let _ = std::io::stderr().write_all(format!("ggml-rs: {message}\n").as_bytes());
}

/// The process that `ggml-rs run` leaves behind, to say so if the program ends without our having met a ggml.
struct Watcher {
    /// The name of its socket, which starts with the program's process number and a dash.
    name: String,
}

impl Watcher {
    fn find() -> Option<Self> {
        std::env::var("GGML_RS_WATCHER").ok().map(|name| Self { name })
    }

    /// The watcher leaves after the first message, so it may be gone.
    fn tell(&self, message: u8) -> Option<UnixStream> {
        let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.name).ok()?).ok()?;
        stream.write_all(&[message]).ok().map(|()| stream)
    }
}

/// Lets the watcher speak before the program is gone, and so before the shell's next prompt.
extern "C" fn wait_for_watcher() {
    let is_ours = |watcher: &Watcher| watcher.name.starts_with(&format!("{}-", std::process::id()));
    if let Some(mut stream) = Watcher::find().filter(is_ours).and_then(|watcher| watcher.tell(b'.')) {
        let _ = stream.set_read_timeout(Some(std::time::Duration::from_secs(1))).and_then(|()| stream.read(&mut [0]));
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = wait_for_watcher;
