//! Runs a program several times, with the same input each time.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::progress;
use super::record::Record;
use crate::Failure;
use crate::prefix::Prefix;

/// How much of the end of a program's output is kept, for a message.
const LAST_BYTES: u64 = 1 << 12;
const LAST_LINES: usize = 8;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// As the guest's `Way`.
#[derive(Clone, Copy)]
pub enum Way {
    Host,
    Ours,
    Compared,
}

pub struct Run {
    pub record: Record,
    pub status: ExitStatus,
    was_interrupted: bool,
    pub seconds: f64,
    pub last_output: String,
}

impl Run {
    /// Ctrl-C is how a server's run is ended, so only a crash counts after it.
    pub fn has_failed(&self) -> bool {
        if self.was_interrupted { self.has_crashed() } else { !self.status.success() }
    }

    pub fn has_crashed(&self) -> bool {
        #[cfg(unix)]
        let is_crash = std::os::unix::process::ExitStatusExt::signal(&self.status).is_some_and(|signal| {
            [libc::SIGSEGV, libc::SIGABRT, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
        });
        // Exceptions have codes from 0xC0000000 on. This one is that of Ctrl-C.
        #[cfg(windows)]
        let is_crash = self.status.code().is_some_and(|code| code as u32 >> 28 == 0xC && code as u32 != 0xC000_013A);
        is_crash
    }
}

pub struct Runner<'a> {
    command: &'a [&'a OsString],
    environment: Vec<(&'static str, OsString)>,
    started: u32,
    planned: u32,
}

impl<'a> Runner<'a> {
    pub fn new(command: &'a [&'a OsString], planned: u32, prefix: &Prefix) -> Result<Self, String> {
        // The program gets the signal too.
        ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Ordering::Relaxed)).map_err(|error| error.to_string())?;
        Ok(Self { command, environment: prefix.preloading_environment()?, started: 0, planned })
    }

    pub fn run(&mut self, way: Way) -> Result<Run, Failure> {
        let (name, stage) = match way {
            Way::Host => ("host", "timing it without ggml-rs"),
            Way::Ours => ("ours", "timing it with ggml-rs"),
            Way::Compared => ("compared", "comparing the results, which is slower"),
        };
        self.started += 1;
        let _progress = progress(format!("run {} of {}: {stage}", self.started, self.planned));
        let file_error = |error: io::Error| format!("cannot use a temporary file: {error}");
        let (record, mut output) =
            (tempfile::NamedTempFile::new().map_err(file_error)?, tempfile::tempfile().map_err(file_error)?);

        let mut command = Command::new(self.command[0]);
        command.args(&self.command[1..]).envs(self.environment.iter().cloned()).env("GGML_RS_QUIET", "1");
        command.env("GGML_RS_TRIAL", format!("{name}:{}", record.path().display()));
        command.stdin(if io::stdin().is_terminal() { Stdio::null() } else { Stdio::piped() });
        command.stdout(output.try_clone().map_err(file_error)?).stderr(output.try_clone().map_err(file_error)?);
        let (start, to_start) = (Instant::now(), |error| Failure::to_start(self.command[0], &error));
        let mut child = command.spawn().map_err(to_start)?;
        child.stdin.take().map(|pipe| std::thread::spawn(|| feed(pipe)));
        let (status, seconds) = (child.wait().map_err(to_start)?, start.elapsed().as_secs_f64());

        let record = Record::parse(&String::from_utf8_lossy(&std::fs::read(record.path()).map_err(file_error)?));
        let last_output = last_lines(&mut output).map_err(file_error)?;
        let was_interrupted = IS_INTERRUPTED.swap(false, Ordering::Relaxed);
        if was_interrupted && !record.has_graphs() {
            return Err(Failure { message: "interrupted before the program had computed a graph".into(), status: 130 });
        }
        Ok(Run { record, status, was_interrupted, seconds, last_output })
    }
}

/// Passes our standard input on from its start. More is read only when a program has taken the rest, since it may never end.
fn feed(mut pipe: ChildStdin) -> io::Result<()> {
    static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    #[cfg(unix)]
    // SAFETY: it has no handler. A program that leaves its input unread must not end us; children get the default back.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_IGN)
    };
    let (input, mut sent) = (|| INPUT.lock().expect("a panic aborts"), 0);
    loop {
        if input().len() == sent {
            // The thread of an earlier run may be reading, and have more by the time that we get the lock.
            let (mut source, mut piece) = (io::stdin().lock(), [0; 1 << 14]);
            if input().len() == sent {
                match source.read(&mut piece)? {
                    0 => return Ok(()),
                    len => input().extend(&piece[..len]),
                }
            }
        }
        let unsent = input()[sent..].to_vec();
        pipe.write_all(&unsent)?;
        sent += unsent.len();
    }
}

fn last_lines(file: &mut std::fs::File) -> io::Result<String> {
    let (len, mut bytes) = (file.metadata()?.len(), Vec::new());
    file.seek(SeekFrom::Start(len.saturating_sub(LAST_BYTES)))?;
    file.take(LAST_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    Ok(lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"))
}
