//! Reads the clock of a graph whose forks are replayed, and reports what it predicts.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::kernel::team::{Forks, Replay};

/// Measures real time, or under a replay the predicted time.
#[derive(Clone, Copy)]
pub struct Stopwatch<'a> {
    pub start: Instant,
    replay: Option<(&'a Replay, Forks)>,
}

impl<'a> Stopwatch<'a> {
    pub fn start(replay: Option<&'a Replay>) -> Self {
        Self { start: Instant::now(), replay: replay.map(|replay| (replay, replay.forks())) }
    }

    pub fn elapsed(&self) -> Duration {
        let time = self.start.elapsed();
        self.replay.map_or(time, |(replay, before)| {
            let now = replay.forks();
            time.saturating_sub(now.spent - before.spent) + (now.predicted - before.predicted)
        })
    }
}

/// Writes a line about a graph that has just been replayed, and would take `predicted`.
pub fn report(replay: &Replay, predicted: Duration) {
    let (forks, threads) = (replay.forks(), replay.threads());
    let [predicted, serial, work] =
        [predicted, predicted - forks.predicted, forks.work].map(|time| 1e3 * time.as_secs_f64());
    let line = format!(
        "ggml-rs: replay for {threads} threads predicts {predicted:.3} ms: {serial:.3} ms serial, and {work:.3} ms of tasks in {} forks\n",
        forks.count
    );
    let _ = std::io::stderr().write_all(line.as_bytes());
}
