//! The gradient of fused attention.
