//! What we tell `ggml-rs run`.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

/// Says that we have met a ggml.
pub fn tell_of_host() {
    Watcher::find().inspect(|watcher| drop(watcher.tell(b'!')));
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
