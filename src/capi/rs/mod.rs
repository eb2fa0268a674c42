//! `ggml-rs.h`
