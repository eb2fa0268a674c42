//! Repeating, its gradient, and concatenation.
