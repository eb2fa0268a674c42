//! Splits a graph over several backends.
