//! What we measure for `ggml-rs check`, which runs a program once in each [`Way`].
//!
//! Each finding is a line that is appended to a file at once, so that it outlasts a crash. Tabs separate its fields, and
//! `cli/src/check/record.rs` reads them.

pub mod comparison;
mod work;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use self::work::Work;
use crate::abi::Graph;
use crate::host::Host;
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The host does everything as it would without us, and we only time it.
    Host,
    Ours,
    /// We compute, and the host computes some of the graphs too.
    Compared,
}

pub struct Trial {
    pub way: Way,
    record: File,
}

impl Trial {
    /// `GGML_RS_TRIAL` holds the way, a colon, and the path of a file that exists.
    pub fn get() -> Option<&'static Self> {
        static TRIAL: LazyLock<Option<Trial>> = LazyLock::new(|| {
            let value = std::env::var("GGML_RS_TRIAL").ok()?;
            let (way, path) = value.split_once(':')?;
            let ways = [("host", Way::Host), ("ours", Way::Ours), ("compared", Way::Compared)];
            let (_, way) = ways.into_iter().find(|&(name, _)| name == way)?;
            Some(Trial { way, record: File::options().append(true).open(path).ok()? })
        });
        TRIAL.as_ref()
    }

    pub fn is(way: Way) -> bool {
        Self::get().is_some_and(|trial| trial.way == way)
    }

    pub fn note(&self, fields: &[&dyn Display]) {
        let fields: Vec<_> = fields.iter().map(|field| field.to_string().replace(char::is_control, " ")).collect();
        // One write, so that the lines of several processes do not mix. The command notices if none arrive.
        let _ = (&self.record).write_all((fields.join("\t") + "\n").as_bytes());
    }

    /// Notes that `graph` took `total`, of which the host's own kernels took `on_host`.
    ///
    /// # Safety
    /// Its nodes are live tensors of `host`.
    pub unsafe fn note_graph(&self, host: &Host, graph: &Graph, total: Duration, on_host: Duration) {
        // SAFETY: the caller's promise.
        let work = unsafe { Work::of(host, graph) };
        let kind = if work.is_single_token { "single" } else { "batch" };
        self.note(&[&"graph", &kind, &work.amount, &total.as_secs_f64(), &on_host.as_secs_f64(), &sys::peak_memory()]);
    }
}
