//! `ggml-alloc.h`
