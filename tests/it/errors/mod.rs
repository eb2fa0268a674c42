//! What the recoverable mode promises, for arbitrary calls and for a system that refuses memory.

mod calls;
mod constructors;
pub mod memory;
mod script;
