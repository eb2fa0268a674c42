//! Says so when a program ends without having used us, in itself or in its children.
//!
//! The command is gone by then, so a detached process waits. The guests connect to its socket for each message:
//!
//! | Message | Meaning |
//! |---|---|
//! | `met` | A ggml has been loaded |
//! | `said LINE` | A guest has printed its line, so the watcher leaves. If `LINE` is there, it was lost and is printed here |
//! | `succeeded`, `failed` | The program is exiting. Any other end shows on a process descriptor |

use std::ffi::OsStr;
use std::io::{Error, Read, Result, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, SystemTime};

const LONGEST_MESSAGE: u64 = 1 << 13;

pub struct Watcher {
    /// The name of the socket: this process's number, a dash, and the time.
    pub name: String,
}

impl Watcher {
    /// Watches this process, which is about to become `program`.
    pub fn start(program: &OsStr) -> Result<Self> {
        let (process, time) = (std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        // The first process of a container would adopt the watcher, and take it for a child of its own.
        if process == 1 {
            return Err(Error::other("no process can be detached"));
        }
        let name = format!("{process}-ggml-rs-{}", time.as_nanos());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        // SAFETY: the command has one thread, so its children may do anything. The descriptor is new.
        unsafe {
            let process = OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_pidfd_open, process, 0) as RawFd)?);
            let child = checked(libc::fork())?;
            if child == 0 {
                // As a grandchild in a session of its own, it is not among the children that the program waits for, and
                // it does not get the terminal's signals.
                if libc::setsid() != -1 && libc::fork() == 0 {
                    close_all_but([libc::STDERR_FILENO, listener.as_raw_fd(), process.as_raw_fd()]);
                    let _ = watch(&listener, &process, program);
                }
                libc::_exit(0);
            }
            libc::waitpid(child, std::ptr::null_mut(), 0);
        }
        Ok(Self { name })
    }

    pub fn dismiss(&self) {
        let address = SocketAddr::from_abstract_name(&self.name);
        let _ = address.and_then(|address| UnixStream::connect_addr(&address)?.write_all(b"said "));
    }
}

fn checked(result: RawFd) -> Result<RawFd> {
    if result == -1 { Err(Error::last_os_error()) } else { Ok(result) }
}

/// Whoever reads the program's pipes must see their end when the program closes them.
fn close_all_but(kept: [RawFd; 3]) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| !kept.contains(descriptor)) {
        // SAFETY: nothing in this process uses it again.
        unsafe { libc::close(descriptor) };
    }
}

fn watch(listener: &UnixListener, process: &OwnedFd, program: &OsStr) -> Result<()> {
    let mut has_met_ggml = false;
    loop {
        // The sender waits until its stream is closed, which is after the line is out.
        let (_sender, message) = next_message(listener, process)?;
        let reason = match message.as_str() {
            "met" => {
                has_met_ggml = true;
                continue;
            }
            "succeeded" | "failed" if has_met_ggml => "it loaded a ggml, but did not use its CPU backend",
            "succeeded" => "it used no ggml, or one that is linked in with hidden symbols",
            "failed" => "it ended before we met a ggml in it",
            _ => match message.strip_prefix("said ") {
                Some(line) => return std::io::stderr().write_all(line.as_bytes()),
                None => continue,
            },
        };
        let line = format!("ggml-rs: {} ran without ggml-rs: {reason}\n", program.display());
        return std::io::stderr().write_all(line.as_bytes());
    }
}

/// An end without a message counts as `failed`.
fn next_message(listener: &UnixListener, process: &OwnedFd) -> Result<(Option<UnixStream>, String)> {
    let mut events =
        [listener.as_raw_fd(), process.as_raw_fd()].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the array has two entries.
    checked(unsafe { libc::poll(events.as_mut_ptr(), 2, -1) })?;
    if events[0].revents == 0 {
        return Ok((None, "failed".into()));
    }
    let ((stream, _), mut message) = (listener.accept()?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    (&stream).take(LONGEST_MESSAGE).read_to_string(&mut message)?;
    // Anybody may connect, and another user must not write to this terminal.
    if message.starts_with("said ") && !is_from_our_user(&stream) {
        message = "said ".into();
    }
    Ok((Some(stream), message))
}

fn is_from_our_user(stream: &UnixStream) -> bool {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the call writes at most that many bytes.
    unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
            == 0
            && peer.uid == libc::geteuid()
    }
}
