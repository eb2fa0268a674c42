//! Pointwise ops of one tensor.
