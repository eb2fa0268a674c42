//! Any bytes are refused as a bad file, or load into little more memory than they hold and can be saved again.

#![no_main]

use ggml::error::{ErrorKind, Result};
use ggml::gguf::{Gguf, Input, Loaded, TensorData};
use ggml::tensor::Context;

fn read(mut bytes: &[u8], limit: u64, wanted: TensorData) -> Result<Loaded> {
    let loaded = Gguf::read(Input::new(&mut bytes, 0, limit), wanted);
    loaded.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::BadFile, "{error}"))
}

fn saved(gguf: &Gguf) -> Vec<u8> {
    let mut bytes = Vec::new();
    gguf.write(&mut bytes, true).unwrap();
    bytes
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // As from a pipe, whose size is not known.
    _ = read(bytes, u64::MAX, TensorData::Describe);
    let Ok((gguf, Some(context))) = read(bytes, bytes.len() as u64, TensorData::Read) else { return };
    assert!(context.size() <= bytes.len() + (gguf.tensors.all().len() + 1) * Context::TENSOR_OVERHEAD + 16);
    // Saving pads to the alignment, which may be 2 GiB in a file without tensors.
    if gguf.metadata.alignment() <= 1 << 16 {
        let first = saved(&gguf);
        assert_eq!(saved(&read(&first, first.len() as u64, TensorData::Ignore).unwrap().0), first);
    }
});
