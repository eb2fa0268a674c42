//! Per-type row functions of the CPU backend.
