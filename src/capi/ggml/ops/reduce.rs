//! Sums, means and counts.
