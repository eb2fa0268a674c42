//! The types that can be named give no way to a live handle.

use ggml::capi::{ContextPtr, Gguf, PoolPtr, TensorPtr};

fn main() {
    let _ = ContextPtr::new(Default::default()); // E0277
    let _ = TensorPtr::from(std::ptr::null_mut::<ggml::capi::Tensor>()); // E0277
    let _ = TensorPtr::fallback(); // E0599
    let _ = PoolPtr::new(None); // E0624
    let _ = ggml::Device::cpu().0; // E0616
    let _ = ggml::Tensor::zeros(&[1]).unwrap().0; // E0616
}

/// `Gguf::read` returns a context, but nobody can make its arguments.
fn read() {
    let _ = Gguf::read(
        Default::default(), // E0277
        Default::default(), // E0277
    );
}
