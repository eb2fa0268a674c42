//! Pointwise ops of two tensors, the second of which is repeated.
