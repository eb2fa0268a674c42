//! What a kernel runs with: workers to fork on, caches, and the choice between tuned and reference code.

use std::cell::Cell;

use super::team::{Pool, Replay};
use super::{Caches, Workers};
use crate::simd::Level;
use crate::tensor::TensorRef;

/// Lasts for one graph. The engines are its methods, each in a file of its own.
pub struct Exec<'a> {
    pub workers: Workers<'a>,
    pub caches: Caches,
    reference: Cell<bool>,
    level: Level,
    is_model_weight: fn(TensorRef) -> bool,
}

impl<'a> Exec<'a> {
    pub fn new(pool: &'a Pool, threads: usize, reference: bool) -> Self {
        Self {
            workers: Workers::new(pool, threads, false),
            caches: Caches::default(),
            reference: Cell::new(reference),
            level: Level::active(),
            is_model_weight: |_| false,
        }
    }

    /// Runs everything on the calling thread; a task makes one to call another kernel.
    pub fn serial(reference: bool) -> Self {
        Self::new(Pool::shared(), 1, reference)
    }

    /// Uses exactly `threads`, even if they outnumber the cores.
    #[cfg(any(test, feature = "__internals"))]
    pub fn exactly(threads: usize, reference: bool) -> Self {
        Self { workers: Workers::new(Pool::shared(), threads, true), ..Self::serial(reference) }
    }

    /// Cuts the work for the replay's threads, and has the replay run it.
    pub fn replayed_by(mut self, replay: Option<&'a Replay>) -> Self {
        self.workers.replay = replay;
        self
    }

    /// Whether the caller asked for plain reference code rather than fast paths.
    pub fn is_reference(&self) -> bool {
        self.reference.get()
    }

    /// Has the kernels that `body` runs take their reference code.
    pub fn as_reference<R>(&self, body: impl FnOnce() -> R) -> R {
        let was_reference = self.reference.replace(true);
        let result = body();
        self.reference.set(was_reference);
        result
    }

    /// Runs the hand-written kernels at another level that the CPU supports.
    #[cfg(test)]
    pub fn at_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Only a tensor's buffer tells whether it is one of a model's weights, and this layer knows no buffers.
    pub fn telling_weights_by(self, is_model_weight: fn(TensorRef) -> bool) -> Self {
        Self { is_model_weight, ..self }
    }

    pub fn is_model_weight(&self, tensor: TensorRef) -> bool {
        (self.is_model_weight)(tensor)
    }

    pub(super) fn level(&self) -> Level {
        self.level
    }
}
