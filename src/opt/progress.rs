//! The progress bar.

use std::cell::RefCell;

use super::{Estimate, Tally, Trainer};
use crate::log;
use crate::sys::time::monotonic_micros;

const BAR_CELLS: usize = 8;
const EIGHTHS: [char; 9] = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];

/// How far one part of an epoch has come, in batches.
#[derive(Clone, Copy)]
pub struct Progress {
    pub training: bool,
    pub done: i64,
    pub total: i64,
    pub start_micros: i64,
}

impl Progress {
    /// Redraws the current line of the standard error, and ends it after the last batch.
    pub fn show(self, trainer: &Trainer, tally: Option<&RefCell<Tally>>) {
        let batch = trainer.objective().map_or(1, |objective| objective.datapoints);
        let elapsed = monotonic_micros().saturating_sub(self.start_micros);
        print(self.line(batch as i64, tally.map(RefCell::borrow).as_deref(), elapsed));
    }

    fn line(self, batch: i64, tally: Option<&Tally>, elapsed: i64) -> String {
        let Self { training, done, total, .. } = self;
        let share = done as f64 / total as f64;
        let eighths = (share * (8 * BAR_CELLS) as f64) as usize;
        let bar: String = (0..BAR_CELLS).map(|cell| EIGHTHS[eighths.saturating_sub(8 * cell).min(8)]).collect();
        let (part, [seen, all]) =
            (if training { "train:" } else { "val:" }, [done, total].map(|n| n.saturating_mul(batch)));
        let mut line = format!("{part:6} [{bar}] data={seen:07}/{all:07}");
        if let Some(Estimate { value, error }) = tally.map(Tally::loss) {
            line += &format!(" loss={value:.5}±{error:.5}");
        }
        if let Some(Estimate { value, error }) = tally.map(Tally::accuracy).filter(|accuracy| !accuracy.value.is_nan())
        {
            line += &format!(" acc={:.2}±{:.2}%", 100.0 * value, 100.0 * error);
        }
        let left = if done > 0 { elapsed as f64 * (1.0 / share - 1.0) } else { 0.0 };
        format!("{line} t={} ETA={} \r{}", clock(elapsed), clock(left as i64), if done == total { "\n" } else { "" })
    }
}

pub(super) fn clock(micros: i64) -> String {
    let seconds = micros / 1_000_000;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub(super) fn print(text: String) {
    log::print(&log::c_text(text));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_shows_the_share_and_the_time_left() {
        let line = |done, total| Progress { training: false, done, total, start_micros: 0 }.line(10, None, 75_000_000);
        assert_eq!(line(5, 16), "val:   [██▌     ] data=0000050/0000160 t=00:01:15 ETA=00:02:45 \r");
        assert!(line(0, 0).ends_with("ETA=00:00:00 \r\n"));
    }
}
