//! The CPU backend.

mod execute;

pub use execute::{AbortCallback, Settings, compute, supports};
