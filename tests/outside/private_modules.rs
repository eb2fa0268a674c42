//! The core cannot be named.

use ggml::backend::host; // E0603
use ggml::capi::args::build; // E0603
use ggml::capi::boxed::Boxed; // E0603
use ggml::failure::Fallback; // E0603
use ggml::tensor::Context; // E0603

fn main() {}
