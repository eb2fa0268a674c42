//! Writes weights, and reads and sets their metadata.

use std::path::Path;
use std::sync::Arc;

use super::Weights;
use crate::error::Result;
use crate::extras::safetensors;
use crate::extras::stored::{self, Named, metadata};
use crate::gguf::{Metadata, ValueType};
use crate::lazy::Tensor;

/// Text, a boolean, a number, or a list of one of those.
pub type MetadataValue = serde_json::Value;

impl Tensor {
    /// It must have been computed, and stay alive while the result is in use.
    pub(in crate::lazy) fn named(&self, name: &str) -> Result<Named> {
        Ok(Named {
            name: name.into(),
            tensor: self.storage()?.tensor,
            dtype: self.dtype(),
            shape: self.shape().to_vec(),
        })
    }
}

impl Weights {
    /// Computes the tensors, and writes them with their metadata: as GGUF if the path ends in `.gguf`, and otherwise as
    /// safetensors. An earlier file is replaced only once the new one is whole. Parameters are those of one step, even
    /// while another thread trains them.
    ///
    /// GGUF refuses a name above 63 bytes, which upstream could not open. Safetensors refuses quantized tensors.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_gguf = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        let tensors = Tensor::snapshot_to_save(self.iter().map(|(_, tensor)| tensor));
        let names = || self.iter().map(|(name, _)| name).zip(&tensors);
        let widened = |(name, tensor): (&str, &Tensor)| match tensor.dtype().widened() {
            _ if !is_gguf => Ok(tensor.clone()),
            Some(dtype) => tensor.astype(dtype),
            None => bail!(Unsupported: "{name:?} is {}, which GGUF cannot hold; save as safetensors", tensor.dtype()),
        };
        let written = names().map(widened).collect::<Result<Vec<_>>>()?;
        Tensor::eval(&written.iter().collect::<Vec<_>>())?;
        let named = names()
            .zip(&written)
            .map(|((name, tensor), written)| Ok(Named { dtype: tensor.dtype(), ..written.named(name)? }));
        let named = named.collect::<Result<Vec<_>>>()?;
        (if is_gguf { stored::gguf::write } else { safetensors::write })(path, &named, &self.metadata)
    }

    /// The keys of the metadata, in the file's order. Every part has those of the whole.
    pub fn metadata_keys(&self) -> Vec<String> {
        metadata::keys(&self.metadata).collect()
    }

    /// A value of the file's metadata, such as `"llama.block_count"`.
    pub fn metadata(&self, key: &str) -> Option<MetadataValue> {
        self.typed_metadata(key).map(|(value, _)| value)
    }

    /// Sets a value of the metadata, or with null removes it. In a GGUF, a key keeps its type if the value fits that. A new
    /// integer is U32, a list of them I32, and a float F32. Safetensors holds only text, and so gets anything else as JSON.
    pub fn set_metadata(&mut self, key: &str, value: impl Into<MetadataValue>) -> Result<()> {
        self.set_typed_metadata(key, &value.into(), None)
    }

    /// Takes the metadata of `other` in place of its own.
    pub fn copy_metadata(&mut self, other: &Self) {
        self.metadata = other.metadata.clone();
    }

    pub(crate) fn typed_metadata(&self, key: &str) -> Option<(MetadataValue, ValueType)> {
        metadata::get(&self.metadata, key)
    }

    pub(crate) fn set_typed_metadata(
        &mut self,
        key: &str,
        value: &MetadataValue,
        item_type: Option<ValueType>,
    ) -> Result<()> {
        if Arc::get_mut(&mut self.metadata).is_none() {
            let mut own = Metadata::default();
            own.merge(&self.metadata)?;
            self.metadata = own.into();
        }
        let own = Arc::get_mut(&mut self.metadata).expect("it is not shared");
        if value.is_null() { Ok(_ = metadata::take(own, key)) } else { metadata::set(own, key, value, item_type) }
    }
}
