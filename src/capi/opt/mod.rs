//! `ggml-opt.h`
