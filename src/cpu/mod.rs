//! The CPU backend.

mod backend;
mod cplan;
mod device;
mod execute;
mod features;
mod lookahead;
#[cfg(test)]
mod networks;
mod planner;
pub mod repack;
mod watch;

pub use backend::CpuBackend;
pub use cplan::ComputePlan;
pub use device::{device, registration};
#[cfg(any(test, feature = "__internals"))]
pub use execute::compute_with;
pub use execute::{AbortCallback, Settings, compute, supports};
