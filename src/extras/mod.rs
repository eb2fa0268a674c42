//! What `ggml-rs.h` adds.
