//! Files of named tensors, printing, and hints for messages.

pub mod nearest;
pub mod print;
pub mod safetensors;
pub mod stored;
