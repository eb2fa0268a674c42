//! Reads a checkpoint's tensors, and quantizes them on the way.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;

use rayon::prelude::*;

use super::Weights;
use crate::array::{Geometry, Operand};
use crate::dtype::Type;
use crate::error::Result;
use crate::extras::stored::{self, Entry, Listing, ggml_shape, metadata};
use crate::lazy::engine::is_interrupted;
use crate::lazy::node::checked_count;
use crate::lazy::storage::Storage;
use crate::lazy::{DType, Device, Tensor, threads};
use crate::sys::memory::try_filled;

/// How [`Weights::load_with`] loads.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    pub(crate) quantize: Option<DType>,
    pub(crate) device: Option<Device>,
}

impl LoadOptions {
    /// Converts each float matrix, and each stack of them. Rows that are not whole blocks of 256 get a similar type with
    /// blocks of 32. A tensor stays as it is if its rows are not whole blocks of that either, or if the type cannot hold its
    /// values.
    pub fn quantize(self, dtype: DType) -> Self {
        Self { quantize: Some(dtype), ..self }
    }

    /// Puts the weights on this device, so that what uses them runs there.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }
}

/// The type for rows of `len`. In place of a type with long blocks it is one with short ones and no fewer bits.
fn type_for(wanted: Type, len: usize) -> Option<Type> {
    let bits = |dtype: Type| 256 * dtype.block_bytes() / dtype.block_len();
    let shorter = match wanted {
        Type::Q4_K => Type::Q5_0,
        _ => [Type::Q4_0, Type::Q5_1].into_iter().find(|&dtype| bits(dtype) >= bits(wanted)).unwrap_or(Type::Q8_0),
    };
    [wanted, shorter].into_iter().find(|dtype| len.is_multiple_of(dtype.block_len()))
}

/// Float rows in another type, or `None` if that would lose some value altogether.
fn converted(from: DType, bytes: &[u8], len: usize, to: Type) -> Result<Option<Vec<u8>>> {
    let (source_bytes, target_bytes) = (len * from.size(), to.row_bytes(len));
    let mut target = try_filled(0, bytes.len() / source_bytes * target_bytes)?;
    let (operand, words) = (Operand { dtype: from, geometry: Geometry::contiguous(&[len]) }, source_bytes.div_ceil(8));
    let rows = bytes.par_chunks(source_bytes).zip(target.par_chunks_mut(target_bytes));
    let convert = |(aligned, room): &mut (Vec<u64>, Vec<f32>), (source, target): (&[u8], &mut [u8])| {
        let aligned = &mut bytemuck::cast_slice_mut(aligned)[..source_bytes];
        aligned.copy_from_slice(source);
        let values = operand.floats(aligned, 0, room);
        values.iter().all(|value| value.is_finite())
            && to.quantize(values, len, None, target).and_then(|()| to.validate(target)).is_ok()
    };
    Ok(rows.map_init(|| (vec![0; words], vec![0.0; len]), convert).all(|is_kept| is_kept).then_some(target))
}

/// The type and the bytes to store.
fn read(entry: &Entry, target: Option<DType>) -> Result<(DType, Vec<u8>)> {
    let (dtype, shape) = (entry.dtype.clone()?, &entry.shape);
    let has_matrices = checked_count(shape)? > 0 && matches!(shape[..], [_, _] | [(2..), _, _]);
    let target =
        target.filter(|_| has_matrices && dtype.is_real() && !dtype.is_quantized() && entry.original.is_none());
    let bytes = entry.bytes()?;
    match target
        .and_then(|target| type_for(target.stored(), shape[shape.len() - 1]))
        .filter(|&to| DType::of(to) != dtype)
    {
        Some(to) => Ok(converted(dtype, &bytes, shape[shape.len() - 1], to)?
            .map_or((dtype, bytes), |bytes| (DType::of(to), bytes))),
        None => Ok((dtype, bytes)),
    }
}

fn stored(entry: &Entry, (dtype, bytes): (DType, Vec<u8>), device: Device) -> Result<Tensor> {
    let storage = Storage::weight(dtype.stored(), ggml_shape(&entry.shape), &bytes, device)?;
    let tensor = Tensor::stored(storage, dtype, &entry.shape, Some(&entry.name));
    entry
        .original
        .filter(|&original| original != dtype)
        .map_or(Ok(tensor.clone()), |original| tensor.astype(original)?.detach())
}

impl Weights {
    /// Reads a GGUF file or any shard of one, a safetensors file, the index of a sharded checkpoint, or a folder as
    /// transformers, PEFT or diffusers save them.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, LoadOptions::default())
    }

    /// [`Self::load`] that quantizes, or loads onto a device.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        Self::load_reporting(path, options, |_, _| Ok(()))
    }

    /// [`Self::load_with`] that tells `progress` after each tensor how many of the files' bytes are done, and how many there
    /// are. It is called on this thread, and an error from it ends the loading.
    pub fn load_reporting(
        path: impl AsRef<Path>,
        options: LoadOptions,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<Self> {
        if let Some(dtype) = options.quantize {
            let is_usable = (dtype.stored().is_float() || dtype.is_quantized()) && !dtype.stored().needs_importance();
            ensure!(is_usable, Unsupported: "weights cannot be converted to {dtype} while loading");
        }
        let Listing { entries, mut metadata } = stored::list(path.as_ref())?;
        let (device, total) =
            (options.device.unwrap_or_else(Device::cpu), entries.iter().map(|entry| entry.len as u64).sum());
        // Other devices get their tensors from this thread alone.
        let work = |entry: &Entry| match read(entry, options.quantize)? {
            read if device == Device::cpu() => stored(entry, read, device).map(Ok),
            read => Ok(Err(read)),
        };
        let (mut tensors, mut done, mut was_converted) = (BTreeMap::new(), 0, false);
        let collect = |pool: &rayon::ThreadPool| {
            pool.in_place_scope(|scope| {
                let (sender, finished) = mpsc::sync_channel(pool.current_num_threads());
                scope.spawn(|_| {
                    let (sender, is_stream) = (sender, entries.iter().any(|entry| entry.data.is_stream()));
                    let send = |entry| sender.send((entry, work(entry))).ok();
                    if is_stream {
                        entries.iter().try_for_each(send)
                    } else {
                        entries.par_iter().with_max_len(1).try_for_each(send)
                    };
                });
                for (entry, outcome) in finished {
                    let tensor = outcome
                        .and_then(|outcome| outcome.or_else(|read| stored(entry, read, device)))
                        .map_err(|error| entry.blame(error))?;
                    was_converted |=
                        entry.original.is_none() && entry.dtype.as_ref().is_ok_and(|dtype| *dtype != tensor.dtype());
                    let is_new = tensors.insert(entry.name.clone(), tensor).is_none();
                    ensure!(is_new, BadFile: "{}", entry.blame(error!("another tensor has the same name")));
                    done += entry.len as u64;
                    ensure!(!is_interrupted(), Io: "the loading was interrupted");
                    progress(done, total)?;
                }
                Ok(())
            })
        };
        let threads = if options.quantize.is_some() { threads() } else { threads().min(entries.len()).max(1) };
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads).build_scoped(rayon::ThreadBuilder::run, collect);
        pool.map_err(|error| error!(OutOfMemory: "the threads for loading could not start: {error}"))??;
        if was_converted {
            metadata::take(&mut metadata, "general.file_type");
        }
        Ok(Self { tensors: tensors.into(), prefix: String::new(), metadata: metadata.into() })
    }
}
