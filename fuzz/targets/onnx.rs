//! Any bytes are refused, or load as a model whose inputs and outputs can be shown.

#![no_main]

use ggml::onnx::{Model, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = Model::from_bytes(bytes, Options::default()) {
        assert!(model.inputs().iter().chain(model.outputs()).all(|port| port.to_string().contains(&port.name)));
    }
});
