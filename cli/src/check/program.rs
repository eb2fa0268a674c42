//! Judges us in somebody's program.

use std::ffi::OsString;

use serde_json::{Value, json};

use super::record::{Difference, Graphs, Record};
use super::runs::{Run, Runner, Way};
use super::{Report, Verdict, table};
use crate::Failure;
use crate::prefix::Prefix;

/// Two runs of the same code differ by this much.
const SLOWER: f64 = 0.9;
/// Shorter times say little about speed.
const SHORTEST_SECONDS: f64 = 0.05;
const KINDS: [(&str, &str); 2] = [("Single tokens", "single_tokens"), ("Batches", "batches")];

pub fn check(command: &[&OsString], rounds: u32, prefix: &Prefix) -> Result<Report, Failure> {
    let mut runner = Runner::new(command, 1 + 2 * rounds, prefix)?;
    // This one comes first, so that both timed runs find the program's files in the system's cache.
    let compared = runner.run(Way::Compared)?;
    let mut report = if compared.record.compared_nodes == 0 && !compared.has_failed() {
        unused(&compared)
    } else {
        let mut timed = [runner.run(Way::Host)?, runner.run(Way::Ours)?];
        for _ in 1..rounds {
            keep_best(&mut timed[0], runner.run(Way::Host)?);
            keep_best(&mut timed[1], runner.run(Way::Ours)?);
        }
        judge(&compared, &timed)
    };
    report.details["command"] = command.iter().map(|word| word.to_string_lossy()).collect();
    report.details["hosts"] = compared.record.served.iter().chain(&compared.record.unserved).cloned().collect();
    Ok(report)
}

/// A failure is kept too.
fn keep_best(best: &mut Run, run: Run) {
    let mut graphs = best.record.graphs;
    for (best, other) in graphs.iter_mut().zip(run.record.graphs).filter(|(best, other)| other.speed() > best.speed()) {
        *best = other;
    }
    if !best.has_failed() && (run.has_failed() || run.seconds < best.seconds) {
        *best = run;
    }
    best.record.graphs = graphs;
}

fn unused(run: &Run) -> Report {
    let Record { has_met_ggml, served, unserved, .. } = &run.record;
    let reason = if !served.is_empty() {
        "the program gave the CPU no node that we compute; a server needs requests in each run, and Ctrl-C to end it"
            .into()
    } else if !unserved.is_empty() {
        unserved.iter().cloned().collect::<Vec<_>>().join("; ")
    } else if *has_met_ggml {
        "the program loaded a ggml, but did not use its CPU backend".into()
    } else if cfg!(windows) {
        "the program did not load our plugin; use `ggml-rs enable` on its folder first".into()
    } else {
        "the program used no ggml, or one that is linked in with hidden symbols".into()
    };
    Report { verdict: Verdict::Unused, reason, text: String::new(), details: json!({}) }
}

fn failed(verdict: Verdict, how: &str, run: &Run) -> Report {
    let lines: String = run.last_output.lines().map(|line| format!("    {line}\n")).collect();
    let text = if lines.is_empty() { lines } else { format!("The program's last output:\n{lines}\n") };
    let details = json!({ "last_output": run.last_output });
    Report { verdict, reason: format!("the program fails {how} ({})", run.status), text, details }
}

fn judge(compared: &Run, [host, ours]: &[Run; 2]) -> Report {
    let found = &compared.record;
    if host.has_failed() {
        let how = if compared.has_failed() {
            "without ggml-rs too"
        } else {
            "in its second run, without ggml-rs, so it may not be repeatable"
        };
        return failed(Verdict::ProgramFails, how, host);
    }
    // A wrong node says more than the failure that it may have caused.
    if found.first_wrong.is_none() {
        if ours.has_failed() {
            return failed(Verdict::Wrong, "only with ggml-rs", ours);
        }
        // That run is slow, so a time limit may have ended it. What it had compared by then still counts.
        if compared.has_crashed() {
            return failed(Verdict::Wrong, "while its results are compared", compared);
        }
        if found.compared_nodes == 0 {
            return failed(Verdict::ProgramFails, "in its first run, before anything is compared", compared);
        }
        if let Some(run) = [host, ours].into_iter().find(|run| !run.record.has_graphs()) {
            return Report { reason: "the program computed no graph in one of the timed runs".into(), ..unused(run) };
        }
    }

    let pairs = [0, 1].map(|kind| [host, ours].map(|run| run.record.graphs[kind]));
    let gains = pairs.map(speed_up);
    let timed = || KINDS.iter().zip(gains).filter_map(|((kind, _), gain)| Some((kind.to_lowercase(), gain?)));
    let summary: Vec<_> = timed().map(|(kind, gain)| format!("{kind} run {gain:.2} times as fast")).collect();
    let (verdict, reason) = match &found.first_wrong {
        Some(_) => (Verdict::Wrong, "the results differ; please report this, with the output of --json".into()),
        None if summary.is_empty() => (Verdict::Pass, "the results agree; the run was too short to time".into()),
        None if timed().all(|(_, gain)| gain >= SLOWER) => {
            (Verdict::Pass, format!("the results agree, and {}", summary.join(" and ")))
        }
        None => (
            Verdict::Slower,
            format!("the results agree, but {}; --rounds 3 evens out a busy machine", summary.join(" and ")),
        ),
    };

    let described = |difference: &Difference| json!({ "distance": difference.distance, "node": difference.node });
    let mut details = json!({
        "without": run_details(host),
        "with": run_details(ours),
        "host_share": ours.record.host_share(),
        "compared_nodes": found.compared_nodes,
        "largest_agreeing_difference": described(&found.farthest),
        "first_difference": found.first_wrong.as_ref().map(described),
    });
    KINDS.iter().zip(gains).for_each(|((_, key), gain)| details["speed_up"][key] = gain.into());
    Report { verdict, reason, text: text(found, [host, ours], pairs), details }
}

/// Per work, since the two runs may have sampled texts of other lengths.
fn speed_up([host, ours]: [Graphs; 2]) -> Option<f64> {
    (host.seconds.max(ours.seconds) >= SHORTEST_SECONDS).then_some(ours.speed()? / host.speed()?)
}

fn run_details(run: &Run) -> Value {
    let mut details = json!({ "seconds": run.seconds, "peak_bytes": run.record.peak_bytes });
    for ((_, key), graphs) in KINDS.iter().zip(run.record.graphs) {
        details[key] = json!({ "graphs": graphs.count, "work": graphs.work, "seconds": graphs.seconds });
    }
    details
}

fn text(found: &Record, runs: [&Run; 2], pairs: [[Graphs; 2]; 2]) -> String {
    let row =
        |name: &str, cells: [String; 2], last: &str| [vec![name.to_owned()], cells.into(), vec![last.into()]].concat();
    let mut rows = vec![row("", ["Without", "With"].map(String::from), "Speed-up")];
    for ((kind, _), pair) in KINDS.iter().zip(pairs).filter(|(_, pair)| pair.iter().any(|graphs| graphs.count > 0)) {
        let gain = speed_up(pair).map_or("-".into(), |gain| format!("{gain:.2}"));
        rows.push(row(kind, pair.map(|graphs| format!("{:.3} s", graphs.seconds)), &gain));
    }
    rows.push(row("Whole program", runs.map(|run| format!("{:.3} s", run.seconds)), ""));
    rows.push(row("Peak memory", runs.map(|run| format!("{} MiB", run.record.peak_bytes >> 20)), ""));

    let hosts: String = found.served.iter().chain(&found.unserved).map(|line| format!("{line}\n")).collect();
    let (nodes, share) = (found.compared_nodes, 100.0 * runs[1].record.host_share());
    let memory = match runs.map(|run| run.record.peak_bytes) {
        [without, with] if with > without + without / 4 => {
            "Repacked weights lie beside the pages of a mapped model file, which the system can drop.\n"
        }
        _ => "",
    };
    let agreement = match &found.first_wrong {
        Some(Difference { distance, node }) if distance.is_finite() => {
            format!("The first that differs is {:.0}% off: {node}", 100.0 * distance)
        }
        Some(Difference { node, .. }) => format!("The first that differs is {node}"),
        None => format!("The largest difference is {:.2}% of a row's size.", 100.0 * found.farthest.distance),
    };
    format!(
        "{hosts}\n{}\n{memory}The program's own kernels kept {share:.0}% of the time in CPU graphs.\n\
         {nodes} nodes were compared with those kernels. {agreement}\n\n",
        table(&rows)
    )
}
