//! Tests and times the built-in graphs at 1, 2, 4 and up to all threads.

use std::time::{Duration, Instant};

use serde_json::json;

use super::graphs::{F16, Graph, Q4_K, Q8_0, Shape};
use super::{Report, Verdict, bandwidth, progress, table};
use crate::library::Ggml;

/// What a single token reads, for each thread and at least. It is more than their caches hold.
const BYTES_PER_THREAD: usize = 16 << 20;
const FEWEST_BYTES: usize = 512 << 20;
const MOST_BYTES: usize = 2 << 30;
const WIDTH: usize = 2048;
/// A graph runs at least twice for each figure, and again while it has taken less than this.
const TIME_PER_FIGURE: Duration = Duration::from_millis(400);
/// How far a result may lie from the reference path's, as a share of its size. Rounding inputs to 8 bits moves it a little.
const TOLERANCE: f64 = 5e-3;

struct Case {
    name: String,
    timed: Shape,
    /// Small enough for the reference path.
    tested: Shape,
    /// Its figure is then in GB/s, and otherwise in GFLOP/s.
    is_bound_by_memory: bool,
}

fn cases(ggml: &Ggml, bytes: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for (tokens, label) in [(1, "1 token"), (128, "128 tokens")] {
        let (is_bound_by_memory, few) = (tokens == 1, tokens.min(37));
        for (dtype, name) in [(Q4_K, "Q4_K"), (Q8_0, "Q8_0"), (F16, "F16")] {
            // SAFETY: the width is whole blocks.
            let layer_bytes = 9 * WIDTH * unsafe { (ggml.row_size)(dtype, WIDTH as i64) };
            let layers = if is_bound_by_memory { bytes.div_ceil(layer_bytes) } else { 1 };
            let timed = Shape::FeedForward { dtype, width: WIDTH, tokens, layers };
            let tested = Shape::FeedForward { dtype, width: 512, tokens: few, layers: 2 };
            cases.push(Case { name: format!("Feed-forward {name}, {label}"), timed, tested, is_bound_by_memory });
        }
        let timed = Shape::Attention { heads: 32, keys: 4096, tokens };
        let tested = Shape::Attention { heads: 8, keys: 300, tokens: few };
        cases.push(Case { name: format!("Attention, {label}"), timed, tested, is_bound_by_memory: false });
    }
    let [timed, tested] = [(128, 112), (64, 27)].map(|(channels, side)| Shape::Convolution { channels, side });
    cases.push(Case { name: "Convolution F32".into(), timed, tested, is_bound_by_memory: false });
    cases.sort_by_key(|case| !case.is_bound_by_memory);
    cases
}

pub fn check(ggml: &Ggml, most_threads: usize) -> Result<Report, String> {
    let doubling = std::iter::successors(Some(1), |threads| Some(2 * threads));
    let counts: Vec<usize> = doubling.take_while(|&threads| threads < most_threads).chain([most_threads]).collect();
    let bytes = (BYTES_PER_THREAD * most_threads).clamp(FEWEST_BYTES, MOST_BYTES);
    let (cases, mut faults) = (cases(ggml, bytes), Vec::new());

    let mut rows = vec![("Reading memory", "GB/s", memory_speeds(bytes, &counts))];
    for (index, case) in cases.iter().enumerate() {
        let _progress = progress(format!("graph {} of {}: {}", index + 1, cases.len(), case.name));
        let distance = distance_from_reference(&Graph::new(ggml, case.tested)?, most_threads)?;
        if distance.is_nan() || distance > TOLERANCE {
            faults.push(format!("{} is {:.1}% off the reference path", case.name, 100.0 * distance));
        }
        let (graph, mut speeds, mut first_bits) = (Graph::new(ggml, case.timed)?, Vec::new(), None);
        let (amount, unit) = if case.is_bound_by_memory {
            (graph.bytes_read() as f64, "GB/s")
        } else {
            (case.timed.operations(), "GFLOP/s")
        };
        for &threads in &counts {
            speeds.push(amount / best_seconds(&graph, threads)? / 1e9);
            let bits: Vec<_> = graph.take_result().into_iter().map(f32::to_bits).collect();
            if *first_bits.get_or_insert_with(|| bits.clone()) != bits {
                faults.push(format!("{} has other bits on {threads} threads than on one", case.name));
            }
        }
        rows.push((&case.name, unit, speeds));
    }

    let row = |name: String, cells: Vec<String>| [vec![name], cells].concat();
    let heading = row("Threads".into(), counts.iter().map(usize::to_string).collect());
    let figures = rows.iter().map(|(name, unit, speeds)| {
        row(format!("{name} ({unit})"), speeds.iter().map(|speed| format!("{speed:.1}")).collect())
    });
    let text = table(&[heading].into_iter().chain(figures).collect::<Vec<_>>()) + "\n";
    let speeds: Vec<_> =
        rows.iter().map(|(name, unit, speeds)| json!({ "name": name, "unit": unit, "speeds": speeds })).collect();
    let details = json!({ "thread_counts": counts, "rows": speeds, "faults": faults });
    let (verdict, reason) = match faults.is_empty() {
        true => (
            Verdict::Pass,
            "every graph agrees with the reference path, and has the same bits at each thread count".into(),
        ),
        false => (Verdict::Wrong, faults.join("; ")),
    };
    Ok(Report { verdict, reason, text, details })
}

fn memory_speeds(bytes: usize, counts: &[usize]) -> Vec<f64> {
    let _progress = progress("reading memory".into());
    // Untouched pages would all be one page of zeros.
    let words = vec![1u64; bytes / 8];
    counts.iter().map(|&threads| bandwidth::of(&words, threads) / 1e9).collect()
}

fn distance_from_reference(graph: &Graph, threads: usize) -> Result<f64, String> {
    let [wanted, found] =
        [true, false].map(|by_reference| graph.compute(threads, by_reference).map(|()| graph.take_result()));
    let (wanted, found) = (wanted?, found?);
    let error: f64 = wanted.iter().zip(found).map(|(&wanted, found)| f64::from(found - wanted).powi(2)).sum();
    Ok((error / wanted.iter().map(|&wanted| f64::from(wanted).powi(2)).sum::<f64>()).sqrt())
}

fn best_seconds(graph: &Graph, threads: usize) -> Result<f64, String> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 2 || start.elapsed() < TIME_PER_FIGURE {
        let start = Instant::now();
        graph.compute(threads, false)?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}
