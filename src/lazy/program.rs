//! A lowered computation that has its working memory. Its inputs and outputs lie in the tensors' own memory.

use std::sync::Arc;

use super::Tensor;
use super::engine::Engine;
use super::lower::{Lowering, Order};
use super::storage::Storage;
use crate::backend::TensorMap;
use crate::error::Result;
use crate::extras::stored::ggml_shape;
use crate::tensor::TensorRef;

pub struct Program {
    engine: Engine,
    /// For each input and output, the views of it.
    views: TensorMap<Vec<TensorRef>>,
    /// Memory for the outputs, until the first run takes it.
    unwritten: Option<Vec<Storage>>,
    /// What the inputs and outputs point to between runs.
    held: Vec<Storage>,
    /// Owns what the others point to, so it is dropped last.
    lowering: Lowering,
}

// SAFETY: a program owns its context, memory and backends, and none of them belongs to a thread.
unsafe impl Send for Program {}

fn room_for(tensors: &[(Tensor, TensorRef)]) -> Result<Vec<Storage>> {
    tensors.iter().map(|(tensor, _)| Storage::for_result(tensor.dtype().stored(), ggml_shape(tensor.shape()))).collect()
}

impl Program {
    pub fn new(order: &Order) -> Result<Self> {
        let lowering = Lowering::of(order)?;
        let (held, unwritten) = (room_for(&lowering.inputs)?, room_for(&lowering.outputs)?);
        let ends = lowering.inputs.iter().chain(&lowering.outputs);
        let mut views: TensorMap<Vec<_>> = ends.clone().map(|&(_, base)| (base, Vec::new())).collect();
        for tensor in lowering.ctx.tensors() {
            tensor.view_src().and_then(|base| views.get_mut(&base)).into_iter().for_each(|views| views.push(tensor));
        }
        for ((_, base), storage) in ends.zip(held.iter().chain(&unwritten)) {
            // SAFETY: the storages are new, and each run binds all of them again.
            unsafe { bind(*base, &[], storage) };
        }
        let engine = Engine::new(lowering.graph()?, &lowering.devices)?;
        Ok(Self { engine, views, unwritten: Some(unwritten), held, lowering })
    }

    /// The tensors without values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.lowering.inputs.iter().map(|(tensor, _)| tensor)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Tensor> {
        self.lowering.outputs.iter().map(|(tensor, _)| tensor)
    }

    /// From plain host memory for each input, to new memory for each output.
    pub fn run(&mut self, inputs: &[Arc<Storage>]) -> Result<Vec<Storage>> {
        let outputs = self.unwritten.take().map_or_else(|| room_for(&self.lowering.outputs), Ok)?;
        assert!(inputs.len() == self.held.len());
        let ends = self.lowering.inputs.iter().chain(&self.lowering.outputs);
        for ((_, base), storage) in ends.zip(inputs.iter().map(|input| &**input).chain(&outputs)) {
            // SAFETY: the storages outlive the run. The graph writes only the outputs, which nothing shares yet.
            unsafe { bind(*base, &self.views[base], storage) };
        }
        self.engine.run().map(|()| outputs)
    }
}

/// Moves a tensor and its views onto `storage`.
///
/// # Safety
/// The graph is computed only while the storage lives, and writes it only if nothing else reads it.
unsafe fn bind(base: TensorRef, views: &[TensorRef], storage: &Storage) {
    assert!(storage.bytes().is_some() && storage.tensor.nbytes() == base.nbytes());
    for (tensor, offset) in views.iter().map(|&view| (view, view.view_offset())).chain([(base, 0)]) {
        // SAFETY: the caller's promise, and the storage is as large as the base.
        unsafe {
            tensor.set_buffer(storage.tensor.buffer());
            tensor.set_data(storage.tensor.data().wrapping_add(offset));
        }
    }
}
