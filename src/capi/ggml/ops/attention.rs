//! Fused attention.
