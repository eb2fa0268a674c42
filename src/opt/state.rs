//! The tensors that outlast a graph: accumulators, moments, master weights and the optimizer's settings.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::Optimizer;
use crate::autodiff::Initial;
use crate::backend::{Buffer, BufferType, OwnedBuffer, host, write_tensor, zero_elements};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::legal;
use crate::sys::memory::{refused, try_push};
use crate::tensor::{Context, Shape, TensorFlag, TensorRef};

/// Sets a tensor of any backend.
pub fn set_initial(tensor: TensorRef, initial: Initial) -> Result<()> {
    match initial {
        Initial::Zeros => zero_elements(tensor),
        Initial::One => write_tensor(tensor, 0, &1f32.to_ne_bytes()),
    }
}

/// What is kept for one parameter.
#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub accumulator: Option<TensorRef>,
    pub moments: Option<[TensorRef; 2]>,
    /// An F16 or BF16 parameter in F32. The optimizer steps this, since most steps are too small to change 16 bits.
    pub master: Option<TensorRef>,
}

/// A parameter is known by its memory, so a client may rebuild its graph in any order, and even its tensors.
type Identity = (Option<Buffer>, usize, Shape);

fn identity(parameter: TensorRef) -> Identity {
    (Buffer::of(parameter), parameter.data().addr(), parameter.shape())
}

pub struct State {
    /// The gradient of the loss.
    pub seed: TensorRef,
    /// In host memory.
    pub settings: TensorRef,
    slots: HashMap<Identity, Slots>,
    buft: BufferType,
    buffers: Vec<OwnedBuffer>,
    ctx: Context,
}

impl State {
    pub fn new(buft: BufferType, optimizer: Optimizer) -> Result<Self> {
        let ctx = Context::growing(true)?;
        let seed = ctx.new_tensor(Type::F32, [1; 4])?;
        let settings = ctx.new_tensor(Type::F32, [optimizer.settings_len(), 1, 1, 1])?;
        settings.set_joined_name(&[optimizer.name().to_bytes(), b"_params"]);
        settings.declare(TensorFlag::Input)?;
        let mut state = Self { seed, settings, slots: HashMap::new(), buft, buffers: Vec::new(), ctx };
        state.place_in(host::buffer_type(), &[settings])?;
        state.place(&[seed])?;
        set_initial(seed, Initial::One)?;
        Ok(state)
    }

    /// Gives tensors zeroed memory that lasts as long as this state.
    pub fn place(&mut self, tensors: &[TensorRef]) -> Result<()> {
        self.place_in(self.buft, tensors)
    }

    fn place_in(&mut self, buft: BufferType, tensors: &[TensorRef]) -> Result<()> {
        if let Some(first) = tensors.iter().find(|tensor| !tensor.is_empty()) {
            let buffer = buft.alloc_tensors(tensors)?;
            let buffer = buffer.ok_or_else(|| error!(OutOfMemory: "failed to allocate a {buft} buffer for {first}"))?;
            buffer.clear(0)?;
            try_push(&mut self.buffers, buffer)?;
        }
        Ok(())
    }

    /// Makes the slots of those parameters among `tensors` that have none yet. Without an optimizer they never change.
    pub fn admit(
        &mut self,
        tensors: impl Iterator<Item = TensorRef>,
        accumulates: bool,
        optimizer: Option<Optimizer>,
    ) -> Result<()> {
        let parameters = tensors.filter(|node| node.has(TensorFlag::Param) && !node.dtype().is_integer());
        let (mut admitted, mut tensors) = (HashMap::new(), Vec::new());
        for parameter in parameters {
            let has_memory = !legal::float(parameter)?.data().is_null() || parameter.is_empty();
            ensure!(has_memory, "the parameter {parameter} has no data; allocate it before training");
            if self.slots.contains_key(&identity(parameter)) {
                continue;
            }
            let mut new = |role: &str| -> Result<_> {
                let tensor = self.ctx.new_tensor(Type::F32, parameter.shape())?;
                tensor.set_joined_name(&[role.as_bytes(), b" for ", parameter.name().as_bytes()]);
                try_push(&mut tensors, tensor).map(|()| tensor)
            };
            admitted.try_reserve(1).map_err(|_| refused(size_of::<Slots>()))?;
            if let Entry::Vacant(entry) = admitted.entry(identity(parameter)) {
                let accumulator = accumulates.then(|| new("grad acc")).transpose()?;
                let has_moments = optimizer == Some(Optimizer::Adamw);
                let moments = if has_moments { Some([new("AdamW m")?, new("AdamW v")?]) } else { None };
                let has_master = optimizer.is_some() && parameter.dtype() != Type::F32;
                let master = has_master.then(|| new("master")).transpose()?;
                entry.insert(Slots { accumulator, moments, master });
            }
        }
        self.slots.try_reserve(admitted.len()).map_err(|_| refused(admitted.len() * size_of::<Slots>()))?;
        self.place(&tensors)?;
        self.slots.extend(admitted);
        Ok(())
    }

    /// Empty for a tensor that is not a known parameter.
    pub fn slots(&self, tensor: TensorRef) -> Slots {
        self.slots.get(&identity(tensor)).filter(|_| tensor.has(TensorFlag::Param)).copied().unwrap_or_default()
    }

    pub fn clear_gradients(&self) -> Result<()> {
        self.slots.values().filter_map(|slots| slots.accumulator).try_for_each(zero_elements)
    }

    /// Forgets earlier steps. The masters then start again from their parameters.
    pub fn clear_optimizer(&self) -> Result<()> {
        let history = |slots: &Slots| slots.moments.into_iter().flatten().chain(slots.master);
        self.slots.values().flat_map(history).try_for_each(zero_elements)
    }
}
