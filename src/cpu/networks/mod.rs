//! The whole-graph test: seeded random networks, under the allocators that reuse their memory.
//!
//! A network first runs node by node in memory of its own, and each node is compared with the reference path. Every other
//! way of running it must then give the same bits. The test also fails if something was never drawn: a [`Path`], a type of
//! weights, or an op that may work in place or in a chain.
//!
//! `GGML_RS_TEST_ROUNDS` multiplies the number of networks. `GGML_RS_TEST_NETWORKS=7..8` runs just these seeds.

mod hostile;
mod images;
mod network;
mod nodes;
mod sequences;
mod ways;

use std::collections::BTreeSet;
use std::process::Command;

use self::network::weight_types;
use crate::kernel::Path;
use crate::ops;
use crate::simd::Level;
use crate::tensor::Op;

const SEEDS_VARIABLE: &str = "GGML_RS_TEST_NETWORKS";
/// Shared out among the SIMD levels.
const NETWORKS: u64 = 1200;
/// The levels in plain code are many times slower, so they get fixed shares. The emulated one needs enough to draw the
/// kernels that this CPU lacks.
const PLAIN_SHARES: [(Level, u64); 2] = [(Level::Emulated, 200), (Level::Portable, 50)];
const DRAWN: &str = "drawn: ";

/// What the networks of a process have reached, in the words of [`all_that_can_be_drawn`].
type Drawn = BTreeSet<String>;

fn all_that_can_be_drawn() -> Drawn {
    // The emulated and the portable level have the kernels that this CPU may lack.
    let paths = Path::ALL.iter().map(|path| format!("{path:?}"));
    let in_place = Op::ALL.iter().filter(|&&op| ops::def(op).in_place).map(|op| format!("{op:?} in place"));
    let chained = Op::ALL.iter().filter(|&&op| ops::def(op).row_local).map(|op| format!("{op:?} in a chain"));
    paths.chain(in_place).chain(chained).chain(weight_types().iter().map(|dtype| format!("{dtype} weights"))).collect()
}

/// How many networks each level runs.
fn shares() -> Vec<(Level, u64)> {
    let is_in_hardware = |level: &Level| *level > Level::Portable && level.is_supported();
    let levels: Vec<_> = Level::ALL.iter().copied().filter(is_in_hardware).rev().collect();
    let levels = if levels.is_empty() { vec![Level::Portable] } else { levels };
    let each = (NETWORKS - PLAIN_SHARES.iter().map(|(_, share)| share).sum::<u64>()).div_ceil(levels.len() as u64);
    levels.into_iter().map(|level| (level, each)).chain(PLAIN_SHARES).collect()
}

fn run_seeds(seeds: &str) {
    let (first, end) = seeds.split_once("..").expect("the seeds are a range such as 7..8");
    let mut drawn = Drawn::new();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        println!("{SEEDS_VARIABLE}={seed}..{} GGML_RS_SIMD={}", seed + 1, Level::active().name());
        ways::compare_all(seed, &mut drawn);
    }
    drawn.extend(Path::ALL.iter().filter(|path| path.was_taken()).map(|path| format!("{path:?}")));
    drawn.iter().for_each(|name| println!("{DRAWN}{name}"));
}

/// Each level gets a process. That gives all threads the level, and keeps the paths of other tests out of the count.
#[test]
fn every_way_of_running_a_network_gives_the_values_of_its_nodes() {
    if let Ok(seeds) = std::env::var(SEEDS_VARIABLE) {
        return run_seeds(&seeds);
    }
    let (mut first, mut missing) = (0, all_that_can_be_drawn());
    for (level, share) in shares() {
        let end = first + crate::it::rounds() * share;
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["cpu::networks::every_way", "--nocapture"]).env("GGML_RS_SIMD", level.name());
        let output = child.env(SEEDS_VARIABLE, format!("{first}..{end}")).output().unwrap();
        let [report, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let last = report.lines().rfind(|line| line.contains(SEEDS_VARIABLE)).expect("a network has run");
        assert!(output.status.success(), "{} with {last}\n{errors}", output.status);
        report.lines().filter_map(|line| line.strip_prefix(DRAWN)).for_each(|name| _ = missing.remove(name));
        first = end;
    }
    assert!(missing.is_empty(), "no network has drawn {missing:#?}");
}
