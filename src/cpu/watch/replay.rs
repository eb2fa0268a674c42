//! Reads the clock of a graph whose forks are replayed, and reports what it predicts.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::kernel::team::Replay;

/// Measures real time, or under a replay the predicted time.
#[derive(Clone, Copy)]
pub struct Stopwatch<'a> {
    pub start: Instant,
    replay: Option<(&'a Replay, Duration)>,
}

impl<'a> Stopwatch<'a> {
    pub fn start(replay: Option<&'a Replay>) -> Self {
        Self { start: Instant::now(), replay: replay.map(|replay| (replay, replay.clock())) }
    }

    pub fn elapsed(&self) -> Duration {
        self.replay.map_or_else(|| self.start.elapsed(), |(replay, before)| replay.clock().saturating_sub(before))
    }
}

/// Writes a line about a graph that has just been replayed.
pub fn report(replay: &Replay) {
    let (predicted, forks, threads, ends) = (replay.clock(), replay.forks(), replay.threads(), replay.step_ends());
    let [predicted, serial, work] =
        [predicted, predicted - forks.predicted, forks.work].map(|time| 1e3 * time.as_secs_f64());
    let starts = std::iter::once(&Duration::ZERO).chain(&ends);
    let steps = starts.zip(&ends).map(|(&start, end)| format!(" {}", end.saturating_sub(start).as_nanos()));
    let line = format!(
        "ggml-rs: replay for {threads} threads predicts {predicted:.3} ms: {serial:.3} ms serial, and {work:.3} ms of tasks in {} forks; steps in ns:{}\n",
        forks.count,
        steps.collect::<String>()
    );
    let _ = std::io::stderr().write_all(line.as_bytes());
}
