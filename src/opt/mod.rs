//! Training loops: datasets, losses, gradient accumulation and optimizers, on a scheduler.

#![forbid(unsafe_code)]

pub mod checkpoint;
mod dataset;
mod graphs;
mod loops;
mod objective;
mod optimizer;
mod progress;
mod state;
mod tally;
#[cfg(test)]
mod tests;
mod trainer;
pub mod update;

pub use dataset::{Dataset, Shuffler};
pub use loops::{EpochCounter, Fit, epoch, fit};
pub use objective::{LossType, Objective, RawLossType};
pub use optimizer::{AdamwParams, Optimizer, OptimizerParams, RawOptimizer, SgdParams};
pub use progress::Progress;
pub use state::set_initial;
pub use tally::{Estimate, Tally};
pub use trainer::{BuildType, Config, Model, RawBuildType, Trainer};
