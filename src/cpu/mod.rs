//! The CPU backend.

mod backend;
mod cplan;
mod device;
mod execute;
mod features;
pub mod repack;

pub use backend::CpuBackend;
pub use cplan::ComputePlan;
pub use device::{device, registration};
pub use execute::{AbortCallback, Settings, compute, compute_with, supports};
