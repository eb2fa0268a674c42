//! `ggml-rs check`: whether we are right and faster in a program, or with none, on this machine.

mod bandwidth;
mod graphs;
mod machine;
mod program;
mod record;
mod runs;

use std::ffi::{OsString, c_int};
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::Failure;
use crate::library::Ggml;
use crate::prefix::Prefix;

pub const STATUSES: &str = "Exit status:
  0  the results agree, and ggml-rs is not slower
  1  the results differ, or the program fails only with ggml-rs
  3  the results agree, but ggml-rs is slower
  4  ggml-rs computed nothing for the program
  5  the program fails without ggml-rs too";

/// Its number is the exit status. The parser of arguments has 2.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Pass = 0,
    Wrong = 1,
    Slower = 3,
    Unused = 4,
    ProgramFails = 5,
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Wrong => "wrong",
            Self::Slower => "slower",
            Self::Unused => "not used",
            Self::ProgramFails => "program fails",
        }
    }
}

/// What a check has found, for people and as a JSON object.
struct Report {
    verdict: Verdict,
    /// One sentence.
    reason: String,
    text: String,
    details: Value,
}

/// Returns the exit status.
pub fn run(command: &[&OsString], rounds: u32, as_json: bool, prefix: &Prefix) -> Result<c_int, Failure> {
    let ggml = Ggml::open(prefix)?;
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (version, processor, simd) = (env!("CARGO_PKG_VERSION"), ggml.processor(), ggml.simd_level());
    let Report { verdict, reason, text, mut details } =
        if command.is_empty() { machine::check(&ggml, threads)? } else { program::check(command, rounds, prefix)? };

    crate::print(&if as_json {
        let features = ggml.features().into_iter().filter(|[_, value]| value == "1").map(|[name, _]| name);
        details["verdict"] = verdict.name().into();
        details["reason"] = reason.into();
        details["version"] = version.into();
        details["machine"] = json!({
            "system": std::env::consts::OS,
            "architecture": std::env::consts::ARCH,
            "cpu": processor,
            "threads": threads,
            "simd": simd,
            "features": features.collect::<Vec<_>>(),
        });
        format!("{details:#}\n")
    } else {
        let verdict = verdict.name().to_uppercase();
        format!("ggml-rs {version} on {processor}, {threads} threads, {simd}\n\n{text}{verdict}: {reason}\n")
    })?;
    Ok(verdict as c_int)
}

/// A line on standard error that says what is going on. In a terminal it keeps moving, and goes away when it is dropped.
fn progress(stage: String) -> ProgressBar {
    if !std::io::stderr().is_terminal() {
        eprintln!("ggml-rs: {stage}");
    }
    let spinner = ProgressBar::new_spinner().with_message(stage).with_finish(indicatif::ProgressFinish::AndClear);
    spinner
        .set_style(indicatif::ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("it is well formed"));
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner
}

/// The first column is aligned on the left, and the others on the right.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    let cell = |(column, cell): (usize, &String)| match column {
        0 => format!("{cell:0$}", width(0)),
        _ => format!("   {cell:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n").collect()
}
