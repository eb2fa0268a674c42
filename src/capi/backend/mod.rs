//! `ggml-backend.h`
