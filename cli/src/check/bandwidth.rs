//! How fast threads can read memory, which limits the generation of single tokens.

use std::hint::black_box;
use std::time::Instant;

const PASSES: usize = 3;
/// Some processors need several streams in each thread to reach their limit.
const STREAMS: usize = 4;

/// In bytes per second, the best of some passes over `words`.
pub fn of(words: &[u64], threads: usize) -> f64 {
    let pass = |read: fn(&[u64]) -> u64| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for part in words.chunks(words.len().div_ceil(threads)) {
                scope.spawn(move || black_box(read(black_box(part))));
            }
        });
        size_of_val(words) as f64 / start.elapsed().as_secs_f64()
    };
    [in_one_stream, in_streams].repeat(PASSES).into_iter().map(pass).fold(0.0, f64::max)
}

/// One word brings its whole cache line.
fn in_one_stream(words: &[u64]) -> u64 {
    words.iter().step_by(8).fold(0, |all, word| all ^ word)
}

fn in_streams(words: &[u64]) -> u64 {
    let len = words.len() / STREAMS;
    (0..len).step_by(8).fold(0, |all, index| (0..STREAMS).fold(all, |all, stream| all ^ words[stream * len + index]))
}
