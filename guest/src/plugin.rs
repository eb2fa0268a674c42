//! The guest as one of the CPU plugins of a `GGML_BACKEND_DL` build. It outscores the others, and loads the best of them.

use std::ffi::c_int;
use std::path::PathBuf;

use crate::abi::Object;
use crate::sys::{self, Library};
use crate::{attach, plugin_name, report};

/// No build of the host's own plugins scores this.
const OUR_SCORE: c_int = c_int::MAX;

/// The host's CPU plugins in the folder that we were loaded from.
fn neighbours() -> Vec<PathBuf> {
    let own = sys::own_path();
    let entries = own.with_file_name(".").read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(plugin_name::is_of_cpu));
    named.filter(|entry| Some(&*entry.file_name()) != own.file_name()).map(|entry| entry.path()).collect()
}

pub fn score() -> c_int {
    // A preloaded guest meets the host in whichever plugin it takes. It may be another copy than this one, and no other
    // library has both of these functions.
    let home = |name| Library::global()?.find(name).and_then(sys::path_containing);
    if home("ggml_backend_score").is_some_and(|guest| Some(guest) == home("ggml_quantize_chunk")) {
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
