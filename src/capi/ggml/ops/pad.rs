//! Padding and rolling.
