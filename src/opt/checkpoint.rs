//! Everything that training needs to go on to the same bits, in one safetensors file.

use std::collections::HashMap;
use std::path::Path;

use super::{Dataset, Trainer};
use crate::array::DType;
use crate::backend::write_tensor;
use crate::dtype::Type;
use crate::error::{Error, Result};
use crate::extras::nearest::missing_name;
use crate::extras::safetensors;
use crate::extras::stored::{Entry, Named, ggml_shape};
use crate::gguf::Metadata;
use crate::tensor::{Context, TensorFlag, TensorRef};

pub const STEPS: &str = "optimizer.steps";

/// The file's name for what the optimizer keeps of a parameter.
pub fn state_name(role: &str, parameter: &str) -> String {
    format!("optimizer.{role}.{parameter}")
}

/// A file to resume from. Everything is taken from it before anything is changed, so one that does not fit changes nothing.
pub struct Saved<'a> {
    path: &'a Path,
    found: HashMap<String, (Entry, Vec<u8>)>,
}

impl<'a> Saved<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let read = |entry: Entry| {
            Ok((entry.name.clone(), entry.bytes().map_err(|error| entry.blame(error)).map(|bytes| (entry, bytes))?))
        };
        Ok(Self { path, found: safetensors::list(path)?.entries.into_iter().map(read).collect::<Result<_>>()? })
    }

    pub fn has(&self, name: &str) -> bool {
        self.found.contains_key(name)
    }

    pub fn take(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
        let mut take = || {
            let missing = |found: &HashMap<String, _>| missing_name(name, found.keys().map(String::as_str));
            let (entry, bytes) = self.found.remove(name).ok_or_else(|| missing(&self.found))?;
            let (own, own_shape) = (entry.dtype?, entry.shape);
            let fits = own == dtype && ggml_shape(&own_shape) == ggml_shape(shape);
            ensure!(fits, "it has {name:?} as {own} {own_shape:?}, not as {dtype} {shape:?}");
            Ok(bytes)
        };
        take().map_err(|error: Error| error.context(format_args!("cannot resume from '{}'", self.path.display())))
    }
}

/// A vector of I64 in `ctx`.
fn numbers(ctx: &Context, name: &str, values: &[i64]) -> Result<Named> {
    let tensor = ctx.new_tensor(Type::I64, [values.len(), 1, 1, 1])?;
    write_tensor(tensor, 0, bytemuck::cast_slice(values))?;
    Ok(Named::new(name.into(), tensor))
}

pub fn read_numbers(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().map(|&number| i64::from_le_bytes(number)).collect()
}

impl Trainer<'_> {
    /// The parameters of `model`, each with its state.
    fn named_tensors(&self, model: &Context) -> Result<Vec<Named>> {
        self.admit(model.tensors(), self.is_fixed())?;
        let mut all = Vec::new();
        for parameter in model.tensors().filter(|tensor| tensor.has(TensorFlag::Param)) {
            let (name, slots) = (parameter.name().to_string(), self.state.borrow().slots(parameter));
            ensure!(!name.is_empty(), "the parameter {parameter} needs a name to be saved under");
            ensure!(parameter.layout().is_contiguous(), "the parameter {parameter} must be contiguous");
            let [m, v] = slots.moments.map_or([None; 2], |moments| moments.map(Some));
            let sum = slots.accumulator.filter(|_| self.config.period > 1);
            let state: [(_, Option<TensorRef>); 4] = [("m", m), ("v", v), ("master", slots.master), ("gradient", sum)];
            all.extend(
                state.into_iter().filter_map(|(role, tensor)| Some(Named::new(state_name(role, &name), tensor?))),
            );
            all.push(Named::new(name, parameter));
        }
        ensure!(!all.is_empty(), "the context of the model holds no tensor that ggml_set_param has marked");
        Ok(all)
    }

    /// The steps, the batches since, the shuffler and the order of the dataset.
    fn named_numbers(&self, ctx: &Context, dataset: Option<&Dataset>) -> Result<Vec<Named>> {
        let mut all = vec![
            numbers(ctx, STEPS, &[self.steps.get() as i64])?,
            numbers(ctx, "optimizer.batches", &[self.batches.get()])?,
            numbers(ctx, "optimizer.shuffler", &[self.shuffler.0.get() as i64])?,
        ];
        if let Some(dataset) = dataset {
            let order: Vec<_> = dataset.order.borrow().iter().map(|&shard| shard as i64).collect();
            all.push(numbers(ctx, "dataset.order", &order)?);
        }
        Ok(all)
    }

    pub fn save(&self, path: &Path, model: &Context, dataset: Option<&Dataset>) -> Result<()> {
        let ctx = Context::growing(false)?;
        let mut all = self.named_numbers(&ctx, dataset)?;
        all.extend(self.named_tensors(model)?);
        safetensors::write(path, &all, &Metadata::default())
    }

    pub fn load(&self, path: &Path, model: &Context, dataset: Option<&Dataset>) -> Result<()> {
        let ctx = Context::growing(false)?;
        let mut all = self.named_numbers(&ctx, dataset)?;
        let first_tensor = all.len();
        all.extend(self.named_tensors(model)?);
        let mut saved = Saved::read(path)?;
        let stored =
            all.iter().map(|named| saved.take(&named.name, named.dtype, &named.shape)).collect::<Result<Vec<_>>>()?;

        let [steps, batches, shuffler] = [0, 1, 2].map(|index| read_numbers(&stored[index])[0]);
        let order = dataset.map_or(Vec::new(), |_| read_numbers(&stored[3]));
        let mut sorted = order.clone();
        sorted.sort_unstable();
        ensure!(
            steps >= 0 && (0..i64::MAX).contains(&batches) && sorted.into_iter().eq(0..order.len() as i64),
            BadFile: "the counts or the order of the dataset in '{}' are damaged",
            path.display()
        );
        for (named, bytes) in all.iter().zip(&stored).skip(first_tensor) {
            write_tensor(named.tensor, 0, bytes)?;
        }
        self.steps.set(steps as u64);
        self.batches.set(batches);
        self.shuffler.0.set(shuffler as u64);
        if let Some(dataset) = dataset {
            dataset.order.replace(order.into_iter().map(|shard| shard as usize).collect());
        }
        Ok(())
    }
}
