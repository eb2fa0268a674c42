//! Hints for messages: the names most like a missing one, and the weight closest to an unnamed tensor.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use crate::error::Error;
use crate::tensor::{Op, TensorRef};

/// Says that `missing` is not among `names`, and offers the most similar.
pub fn missing_name<'a>(missing: &str, names: impl Iterator<Item = &'a str>) -> Error {
    const OFFERED: usize = 3;
    // Comparing takes the product of the lengths, and names come from files.
    const COMPARED_BYTES: usize = 256;
    let end = |name: &'_ str| name[name.ceil_char_boundary(name.len().saturating_sub(COMPARED_BYTES))..].to_owned();
    // A forgotten prefix, such as "bert.", is the usual mistake, however many letters it has.
    let rank = |name: &str| (!name.contains(missing), strsim::osa_distance(&end(missing), &end(name)));
    let mut ranked: Vec<_> = names.map(|name| (rank(name), name)).collect();
    ranked.sort_unstable();
    let nearest: Vec<_> = ranked.iter().take(OFFERED).map(|(_, name)| format!("{name:?}")).collect();
    match nearest.is_empty() {
        true => error!("there is no weight {missing:?}, nor any other"),
        false => error!("there is no weight {missing:?}; the nearest names are {}", nearest.join(", ")),
    }
}

/// Adds to an error about `operands` the named leaf that is closest to them, unless one of them is such a leaf.
#[cold]
pub fn with_nearest_weight(error: Error, operands: &[TensorRef]) -> Error {
    const SEARCHED: usize = 4096;
    // Graphs number the leafs that have no name.
    let is_weight = |tensor: TensorRef| {
        tensor.op() == Op::None && !tensor.name().is_empty() && !tensor.name().as_bytes().starts_with(b"leaf_")
    };
    let mut pending: VecDeque<_> = operands.iter().copied().collect();
    for _ in 0..SEARCHED {
        let Some(tensor) = pending.pop_front().and_then(|tensor| tensor.checked().ok()) else { break };
        if is_weight(tensor) {
            if operands.contains(&tensor) {
                break;
            }
            return Error::new(error.kind(), format_args!("{error} (the nearest weight is '{}')", tensor.name()));
        }
        pending.extend(tensor.sources().filter(|&source| source != tensor));
    }
    error
}
