//! `ggml.h`
