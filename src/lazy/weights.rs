//! Tensors by name, and their files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::device::wanted_threads;
use super::node::checked_shape;
use super::storage::Storage;
use super::{DType, Device, Tensor};
use crate::dtype::Type;
use crate::error::Result;
use crate::extras::nearest::missing_name;
use crate::extras::safetensors;
use crate::extras::stored::{self, Named, Stored};
use crate::gguf::Metadata;
use crate::kernel::Exec;
use crate::kernel::team::Pool;
use crate::sys::memory::try_filled;

/// How [`Weights::load_with`] loads.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    pub(crate) quantize: Option<DType>,
    pub(crate) device: Option<Device>,
}

impl LoadOptions {
    /// Converts each F32, F16 or BF16 matrix whose rows are whole blocks of this type. Other tensors stay as they are.
    pub fn quantize(self, dtype: DType) -> Self {
        Self { quantize: Some(dtype), ..self }
    }

    /// Puts the weights on this device, so that what uses them runs there.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }
}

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
    /// That of the GGUF which was loaded.
    metadata: Arc<Metadata>,
}

impl Weights {
    /// Reads a GGUF file, a safetensors file, the index of a sharded checkpoint, or a folder as Hugging Face has them.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, LoadOptions::default())
    }

    /// [`Self::load`] that quantizes, or loads onto a device.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        let target = options.quantize.map(|dtype| dtype.0);
        if let Some(dtype) = target {
            let is_usable = (dtype.is_float() || dtype.is_quantized()) && !dtype.needs_importance();
            ensure!(is_usable, Unsupported: "weights cannot be converted to {dtype} while loading");
        }
        let (device, mut tensors) = (options.device.unwrap_or_else(Device::cpu), BTreeMap::new());
        let metadata = stored::read_each(path.as_ref(), &mut |stored @ Stored { name, dtype, shape, bytes }| {
            let is_matrix = dtype.is_float() && shape.len() == 2 && !bytes.is_empty();
            let suits = |to: &Type| is_matrix && shape[1].is_multiple_of(to.block_len());
            let storage = match target.filter(|to| *to != dtype && suits(to)) {
                Some(to) => Storage::weight(to, checked_shape(shape)?, &quantized(&stored, to)?, device)?,
                None => Storage::weight(dtype, checked_shape(shape)?, bytes, device)?,
            };
            let is_new = tensors.insert(name.to_owned(), Tensor::stored(storage, shape, Some(name))).is_none();
            ensure!(is_new, BadFile: "an earlier tensor has the same name");
            Ok(())
        })?;
        Ok(Self { tensors: tensors.into(), prefix: String::new(), metadata: metadata.into() })
    }

    /// Computes the tensors, and writes them: as GGUF if the path ends in `.gguf`, and otherwise as safetensors. An
    /// earlier file is replaced only once the new one is whole.
    ///
    /// A GGUF keeps the metadata of the one that was loaded. It refuses a name above 63 bytes, which upstream could not
    /// open. Safetensors refuses quantized tensors.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Tensor::eval(&self.iter().map(|(_, tensor)| tensor).collect::<Vec<_>>())?;
        // Held, since another thread may step the parameters meanwhile.
        let storages = self.iter().map(|(_, tensor)| tensor.storage()).collect::<Result<Vec<_>>>()?;
        let named = |((name, tensor), storage): ((&str, &Tensor), &Arc<Storage>)| Named {
            name: name.into(),
            tensor: storage.tensor,
            axes: tensor.axes(),
        };
        let named: Vec<_> = self.iter().zip(&storages).map(named).collect();
        match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
            true => stored::write_gguf(path, &named, &self.metadata),
            false => safetensors::write(path, &named),
        }
    }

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

/// A float matrix in another type. Searching for the best scales is slow, so threads share the rows.
fn quantized(matrix: &Stored, dtype: Type) -> Result<Vec<u8>> {
    /// About as many simple passes as the search takes for each element.
    const SEARCH_COST: usize = 16;
    let (rows, len) = (matrix.shape[0], matrix.shape[1]);
    let (source_bytes, target_bytes) = (matrix.dtype.row_bytes(len), dtype.row_bytes(len));
    let decode = matrix.dtype.decoder().expect("floats can be decoded");
    let mut target = try_filled(0, rows * target_bytes)?;
    let exec = Exec::new(Pool::shared(), wanted_threads(), false);
    exec.workers.for_chunks(&mut target, target_bytes, len * SEARCH_COST, |first_row, target| {
        let (mut row, sources) = (try_filled(0.0, len)?, matrix.bytes[first_row * source_bytes..].chunks(source_bytes));
        sources.zip(target.chunks_mut(target_bytes)).try_for_each(|(source, target)| {
            decode(source, &mut row);
            dtype.quantize(&row, len, None, target)
        })
    })?;
    Ok(target)
}
