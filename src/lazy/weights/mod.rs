//! Tensors by name, and their files.

mod load;
mod save;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::load::LoadOptions;
pub use self::save::MetadataValue;
use super::Tensor;
use crate::error::Result;
use crate::extras::nearest::missing_name;
use crate::gguf::Metadata;

/// Tensors by name. A name has any length, and dots divide it into the parts of a model.
///
/// ```
/// use ggml::{Tensor, Weights};
///
/// let mut weights = Weights::default();
/// weights.insert("encoder.dense.weight", Tensor::zeros(&[4, 3])?);
/// let dense = weights.at("encoder").at("dense");
/// assert_eq!(dense.get("weight")?.shape(), [4, 3]);
///
/// let error = dense.get("wieght").unwrap_err();
/// assert!(error.to_string().ends_with("the nearest names are \"encoder.dense.weight\""));
/// # Ok::<(), ggml::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Weights {
    /// Under their full names. Clones and parts share the map until one of them is changed.
    tensors: Arc<BTreeMap<String, Tensor>>,
    /// Empty, or the name of a part and a dot.
    prefix: String,
    metadata: Arc<Metadata>,
}

impl Weights {
    /// The part whose names start with `part` and a dot. In it they are known without that start.
    pub fn at(&self, part: impl fmt::Display) -> Self {
        Self { prefix: format!("{}{part}.", self.prefix), ..self.clone() }
    }

    /// The tensor of this name. If there is none, the error offers the nearest names.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let missing = || missing_name(&self.full_name(name), self.tensors.keys().map(String::as_str));
        self.find(name).cloned().ok_or_else(missing)
    }

    /// The tensor of this name, if there is one.
    pub fn find(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(&self.full_name(name))
    }

    /// Adds a tensor, or replaces one. Clones and parts that were made earlier do not change.
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        let name = self.full_name(name);
        Arc::make_mut(&mut self.tensors).insert(name, tensor);
    }

    /// Takes a tensor out.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        let name = self.full_name(name);
        Arc::make_mut(&mut self.tensors).remove(&name)
    }

    /// The names and tensors, in the order of the names. They are borrowed, so the weights cannot change meanwhile:
    ///
    /// ```compile_fail,E0502
    /// let mut weights = ggml::Weights::default();
    /// for (name, _) in weights.iter() {
    ///     weights.remove(name);
    /// }
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let from_prefix = self.tensors.range(self.prefix.clone()..);
        from_prefix.map_while(|(name, tensor)| Some((name.strip_prefix(&self.prefix)?, tensor)))
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl<Name: Into<String>> FromIterator<(Name, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (Name, Tensor)>>(tensors: I) -> Self {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor));
        Self { tensors: Arc::new(tensors.collect()), ..Self::default() }
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
