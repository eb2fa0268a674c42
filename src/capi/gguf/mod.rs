//! `gguf.h`
