//! Datasets and the optimizer loop.
