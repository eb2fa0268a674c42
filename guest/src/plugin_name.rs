//! The names of a host's CPU plugins.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

/// The guest's own name fits too.
pub fn is_of_cpu(name: &str) -> bool {
    let stem = name.strip_prefix(DLL_PREFIX).and_then(|name| name.strip_suffix(DLL_SUFFIX));
    stem.is_some_and(|stem| stem == "ggml-cpu" || stem.starts_with("ggml-cpu-"))
}
