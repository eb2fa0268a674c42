//! Runs one graph on several backends: [`assign`] picks a backend for each tensor, [`split`] cuts the graph where the
//! backend changes and plans the copies between the parts, and [`run`] makes the copies and computes the parts.

#![forbid(unsafe_code)]

mod assign;
mod report;
mod run;
mod scheduler;
mod split;
#[cfg(test)]
mod tests;

pub use scheduler::{Options, Scheduler};

use std::cell::OnceCell;

use crate::backend::{Backend, BufferType, Device, OwnedEvent};
use crate::tensor::{Op, TensorRef};

const MAX_BACKENDS: usize = 16;
/// How many graphs a pipeline can have in flight, each with its own copy of the inputs.
const PIPELINE_DEPTH: usize = 4;

/// One of the scheduler's backends. Lanes are listed by priority, and the last is a CPU.
struct Lane {
    backend: Backend,
    device: Device,
    /// Where the tensors that this lane computes are allocated.
    buft: BufferType,
    /// For each stage of a pipeline, the end of the lane's latest split.
    finished: [Option<OwnedEvent>; PIPELINE_DEPTH],
    /// The end of the lane's early downloads.
    downloaded: OnceCell<Option<OwnedEvent>>,
}

/// Whether a node only names its source's memory in another way.
fn is_view_op(node: TensorRef) -> bool {
    node.op().is_empty() && node.op() != Op::None
}
