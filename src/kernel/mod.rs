//! Compute engines that know nothing of ops.

pub mod team;
