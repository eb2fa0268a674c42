//! The guest as one of the CPU plugins of a `GGML_BACKEND_DL` build. It outscores the others, and loads the best of them.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::c_int;
use std::path::PathBuf;

use crate::abi::Object;
use crate::sys::{self, Library};
use crate::{attach, report};

/// No build of the host's own plugins scores this.
const OUR_SCORE: c_int = c_int::MAX;

/// The host's CPU plugins in the folder that we were loaded from.
fn neighbours() -> Vec<PathBuf> {
    let own = sys::own_path();
    let is_cpu_plugin = |name: &str| {
        let stem = name.strip_prefix(DLL_PREFIX).and_then(|name| name.strip_suffix(DLL_SUFFIX));
        stem.is_some_and(|stem| stem == "ggml-cpu" || stem.starts_with("ggml-cpu-"))
    };
    let entries = own.with_file_name(".").read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_cpu_plugin));
    named.filter(|entry| Some(&*entry.file_name()) != own.file_name()).map(|entry| entry.path()).collect()
}

pub fn score() -> c_int {
    // When we are preloaded too, we meet the host in whichever plugin it takes.
    if Library::global().and_then(|global| global.find("ggml_backend_score")).is_some_and(sys::is_own) {
        return 0;
    }
    if neighbours().is_empty() {
        step_aside("none of its CPU plugins lies there");
        return 0;
    }
    OUR_SCORE
}

pub fn registration() -> Object {
    // SAFETY: the host would have loaded each of these files to score it.
    let plugins = neighbours().into_iter().filter_map(|path| unsafe { Library::load(&path) }.ok());
    // A build for one processor has no score, and is the last resort.
    let usable = plugins.filter(|plugin| !matches!(plugin.score(), Some(0 | OUR_SCORE)));
    usable.max_by_key(Library::score).and_then(attach::decide).map(attach::Decision::registration).unwrap_or_else(
        || {
            step_aside("none of its CPU plugins can run here");
            0
        },
    )
}

fn step_aside(reason: &str) {
    report::stepped_aside(&format!("the ggml that loaded {}", sys::own_path().display()), reason);
}
