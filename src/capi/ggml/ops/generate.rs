//! Tensors made from a pattern.
