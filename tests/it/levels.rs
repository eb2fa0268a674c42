//! Repeats the op tests at each SIMD level that the CPU has. A process has one level, so each gets its own process.

use std::process::Command;

use ggml::simd::Level;

use crate::it::skip::{announce, skip};

const CAP_VARIABLE: &str = "GGML_RS_SIMD";

/// The emulated level is slow, and differs from the portable one only in kernels that have tests of their own.
fn supported() -> impl DoubleEndedIterator<Item = Level> {
    Level::ALL.iter().copied().filter(|&level| level.is_supported() && level != Level::Emulated)
}

/// A level that fails its self-check is passed over, and would go untested without this.
#[test]
fn the_level_in_use_is_the_one_asked_for_or_the_highest() {
    let cap = std::env::var(CAP_VARIABLE).unwrap_or_default();
    let expected = supported().find(|level| level.name().eq_ignore_ascii_case(&cap)).or(supported().next_back());
    assert_eq!(Some(Level::active()), expected);
}

#[test]
fn the_ops_hold_at_every_lower_level() {
    let untested = Level::ALL.iter().filter(|level| !level.is_supported() || **level > Level::active());
    if let names @ [_, ..] = &untested.map(|level| level.name()).collect::<Vec<_>>()[..] {
        announce(&format!("The op tests did not run at these SIMD levels: {}", names.join(", ")));
    }
    if supported().next() == Some(Level::active()) {
        return skip("there is no lower level");
    }
    for level in supported().filter(|&level| level < Level::active()) {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        let output =
            tests.args(["it::ops::", "it::levels::the_level_in_use"]).env(CAP_VARIABLE, level.name()).output().unwrap();
        let [report, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "with {CAP_VARIABLE}={}:\n{report}{errors}", level.name());
        assert!(report.contains("test it::ops::"), "no op test ran:\n{report}");
    }
}
