//! Exports that no public header declares, for plugins and tools.

pub mod core;
