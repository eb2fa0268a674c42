//! A program without `unsafe` can neither get a handle from an export nor pass one in.

use ggml::capi::backend::registry::ggml_backend_dev_get;
use ggml::capi::cpu::elements::{ggml_new_f32, ggml_set_f32};
use ggml::capi::ggml::context::ggml_reset;
use ggml::capi::rs::context::ggml_rs_init_growing;

fn main() {
    let ctx = ggml_rs_init_growing(false); // E0133
    let tensor = ggml_new_f32(ctx, 1.0); // E0133
    ggml_reset(ctx); // E0133
    ggml_set_f32(tensor, 2.0); // E0133
    ggml_backend_dev_get(0); // E0133
}
