//! Builds backward graphs from the gradient rules of the ops.
