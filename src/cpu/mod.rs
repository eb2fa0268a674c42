//! The CPU backend.

mod cplan;
mod execute;

pub use cplan::ComputePlan;
pub use execute::{AbortCallback, Settings, compute, compute_with, supports};
