//! Places tensors in buffers.
