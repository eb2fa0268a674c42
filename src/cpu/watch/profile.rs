//! Times each step of every graph, for a table and a trace that are written when the process ends.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::Stopwatch;
use crate::error::Result;
use crate::ops;
use crate::sys::file;
use crate::tensor::{Op, TensorRef};

/// The trace keeps the first steps, up to this many. The table counts them all.
const MOST_EVENTS: usize = 500_000;

pub struct Profile {
    trace: Option<PathBuf>,
    start: Instant,
    process: u32,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    /// By the ops of a step and the sources of the first.
    totals: HashMap<[String; 2], Total>,
    events: Vec<String>,
    threads: HashMap<ThreadId, usize>,
}

#[derive(Default)]
struct Total {
    calls: u64,
    time: Duration,
    operations: f64,
    bytes: f64,
}

impl Profile {
    pub fn new(trace: Option<PathBuf>) -> Self {
        Self { trace, start: Instant::now(), process: std::process::id(), records: Mutex::default() }
    }

    /// Notes a step that began with `stopwatch` and has just ended.
    pub fn record(&self, stopwatch: Stopwatch, nodes: impl Iterator<Item = TensorRef>) {
        let (time, start, nodes) = (stopwatch.elapsed(), stopwatch.start, nodes.collect::<Vec<_>>());
        let ops: Vec<_> = nodes.iter().map(|&node| ops::describe(node).to_string_lossy()).collect();
        let sources: Vec<_> = nodes[0].sources().map(|source| source.layout().to_string()).collect();
        let key = [ops.join("+"), sources.join(", ")];

        let records = &mut *self.records.lock().unwrap_or_else(PoisonError::into_inner);
        if self.trace.is_some() && records.events.len() < MOST_EVENTS {
            let (count, microseconds) = (records.threads.len(), |time: Duration| time.as_secs_f64() * 1e6);
            let name = nodes[nodes.len() - 1].name();
            let event = serde_json::json!({
                "name": key[0], "ph": "X", "ts": microseconds(start - self.start), "dur": microseconds(time),
                "pid": self.process, "tid": *records.threads.entry(std::thread::current().id()).or_insert(count + 1),
                "args": { "tensor": String::from_utf8_lossy(name.as_bytes()), "sources": key[1] },
            });
            records.events.push(event.to_string());
        }
        let total = records.totals.entry(key).or_default();
        total.calls += 1;
        total.time += time;
        total.operations += nodes.iter().map(|&node| operations(node)).sum::<f64>();
        total.bytes += bytes(&nodes);
    }

    /// Writes to standard error, since a client's log callback may be gone by now.
    pub fn report(&self) {
        // A forked child would repeat its parent's records.
        if std::process::id() != self.process {
            return;
        }
        let records = self.records.lock().unwrap_or_else(PoisonError::into_inner);
        let mut errors = std::io::stderr().lock();
        let _ = records.write_table(&mut errors);
        if let Some(path) = &self.trace {
            let _ = match file::save(path, |trace| records.write_trace(trace)) {
                Ok(()) => {
                    writeln!(errors, "ggml-rs: wrote a trace of {} steps to {}", records.events.len(), path.display())
                }
                Err(error) => writeln!(errors, "ggml-rs: GGML_RS_PROFILE: {error}"),
            };
        }
    }
}

impl Records {
    fn write_table(&self, to: &mut dyn Write) -> std::io::Result<()> {
        let mut rows: Vec<_> = self.totals.iter().collect();
        rows.sort_by_key(|(_, total)| std::cmp::Reverse(total.time));
        let whole: f64 = rows.iter().map(|(_, total)| total.time.as_secs_f64()).sum();
        let width = rows.iter().map(|([ops, _], _)| ops.len()).max().unwrap_or(0);
        let kind = if super::switches().replays { ", as the replay predicts it" } else { "" };
        writeln!(to, "ggml-rs: profile of {:.1} ms on the CPU{kind}", 1e3 * whole)?;
        writeln!(to, "{:>10}{:>7}{:>9}{:>9}{:>8}  {:width$}  sources", "ms", "%", "calls", "GFLOP/s", "GB/s", "ops")?;
        for ([ops, sources], Total { calls, time, operations, bytes }) in rows {
            let (milliseconds, share) = (1e3 * time.as_secs_f64(), 100.0 * time.as_secs_f64() / whole);
            let [operations, bytes] = [operations, bytes].map(|amount| amount / milliseconds / 1e6);
            writeln!(
                to,
                "{milliseconds:10.3}{share:7.1}{calls:9}{operations:9.1}{bytes:8.1}  {ops:width$}  {sources}"
            )?;
        }
        Ok(())
    }

    fn write_trace(&self, to: &mut dyn Write) -> Result<()> {
        Ok(writeln!(to, "[\n{}\n]", self.events.join(",\n"))?)
    }
}

/// Multiplications and additions for the ops that are made of products, and one for each element of the others.
fn operations(node: TensorRef) -> f64 {
    let length = |source: usize, dim: usize| node.src(source).map_or(0, |source| source.shape()[dim]) as f64;
    let each = match node.op() {
        Op::MulMat | Op::MulMatId => 2.0 * length(0, 0),
        Op::OutProd => 2.0 * length(0, 1),
        Op::Conv2d => 2.0 * length(0, 0) * length(0, 1) * length(0, 2),
        Op::FlashAttnExt => 2.0 * length(1, 1) * (length(1, 0) / length(2, 0) + 1.0),
        _ => 1.0,
    };
    each * written(node).elements() as f64
}

fn written(node: TensorRef) -> TensorRef {
    node.src(0).filter(|_| node.op() == Op::SetRows).unwrap_or(node)
}

/// What a step must read from outside itself, and its last result. Of a table, only the rows in use count.
fn bytes(nodes: &[TensorRef]) -> f64 {
    let size = |tensor: TensorRef| tensor.dtype().row_bytes(tensor.shape()[0]) as f64 * tensor.layout().rows() as f64;
    let read = |node: TensorRef, index: usize| {
        let source = node.src(index).filter(|source| !nodes.contains(source))?;
        let (rows, experts) = (node.layout().rows() as f64, source.shape()[2] as f64);
        Some(
            size(source)
                * match (node.op(), index) {
                    (Op::MulMatId, 0) => (rows / experts).min(1.0),
                    (Op::GetRows, 0) => rows / source.layout().rows() as f64,
                    (Op::SetRows, 2) | (Op::Cpy, 1) => 0.0,
                    _ => 1.0,
                },
        )
    };
    let sources = nodes.iter().flat_map(|&node| (0..node.sources().count()).filter_map(move |index| read(node, index)));
    sources.sum::<f64>() + size(written(nodes[nodes.len() - 1]))
}
