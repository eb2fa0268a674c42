//! Tensors whose values are replaced as they are trained.

use std::sync::{Arc, PoisonError, RwLock};

use super::node::{Origin, next_serial};
use super::op::{Op, Rule};
use super::storage::Storage;
use super::trace::Trace;
use super::{DType, Tensor};
use crate::error::Result;

/// Held while versions are replaced, so that whoever reads several parameters at once sees those of one step.
static VERSIONS: RwLock<()> = RwLock::new(());

/// Computes `part`, whose intermediate results are not kept for the gradient but computed again. That takes the memory of
/// one part instead of all, for one more forward pass.
pub fn checkpoint(part: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let start = next_serial();
    part()?.checkpoint_since(start)
}

/// # Training
impl Tensor {
    /// An F32 copy that can be trained. An [`Optimizer`](super::Optimizer) changes its values, for all its clones. Tensors
    /// that were derived from it earlier keep the values that it had then.
    pub fn parameter(&self) -> Result<Self> {
        let values = self.astype(DType::F32)?;
        let storage = Storage::copy_of(values.storage()?.tensor)?;
        Ok(Self(Arc::new_cyclic(|parameter| {
            values
                .node_like(Origin::Parameter(values.with_storage(storage.into(), Origin::VersionOf(parameter.clone()))))
        })))
    }

    /// Whether this came from [`Self::parameter`].
    pub fn is_parameter(&self) -> bool {
        matches!(*self.origin(), Origin::Parameter(_))
    }

    /// Whether this is a parameter, or a gradient would flow from it to one.
    pub fn needs_gradient(&self) -> bool {
        self.0.is_tracked || self.is_parameter()
    }

    /// Gives a parameter new values, which are computed now and broadcast to its shape.
    pub fn assign(&self, values: &Self) -> Result<()> {
        ensure!(self.is_parameter(), "{self:?} is not a parameter, so its values cannot change");
        ensure!(Trace::current().is_none(), "a compiled function cannot change the parameter {self:?}");
        let values = values.broadcast_to(self.shape())?.astype(DType::F32)?.storage()?;
        Self::replace_versions(vec![(self, Storage::copy_of(values.tensor)?)]);
        Ok(())
    }

    /// Computes the values, and returns them as a constant that no gradient flows through. While a [`Graph`](super::Graph)
    /// is being built, they are computed at each run.
    pub fn detach(&self) -> Result<Self> {
        let current = self.current();
        if current.0.is_traced { current.constant() } else { Ok(self.with_storage(current.storage()?, Origin::Given)) }
    }

    /// [`Self::detach`] that computes nothing yet.
    pub(super) fn constant(&self) -> Result<Self> {
        if self.needs_gradient() { self.map(Op::Alias(Rule::Stop), self.dtype()) } else { Ok(self.clone()) }
    }

    pub(crate) fn checkpoint_since(&self, serial: u64) -> Result<Self> {
        self.map(Op::Alias(Rule::Checkpoint(serial)), self.dtype())
    }

    pub(super) fn replace_versions(changes: Vec<(&Self, Storage)>) {
        let version = |(parameter, storage): (&Self, Storage)| {
            Origin::Parameter(parameter.with_storage(storage.into(), Origin::VersionOf(Arc::downgrade(&parameter.0))))
        };
        let mut changes: Vec<_> = changes.into_iter().map(|change| (change.0, version(change))).collect();
        let _step = VERSIONS.write().unwrap_or_else(PoisonError::into_inner);
        changes.iter_mut().for_each(|(parameter, version)| std::mem::swap(&mut *parameter.origin(), version));
    }

    /// This tensor, or what a parameter stands for now.
    pub(super) fn current(&self) -> Self {
        let version = match &*self.origin() {
            Origin::Parameter(version) => version.clone(),
            _ => return self.clone(),
        };
        if Trace::current().is_some() { Self(self.node_like(Origin::Follows(self.clone())).into()) } else { version }
    }

    /// [`Self::current`] for each, between two steps of any optimizer.
    pub(super) fn snapshot<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let _between_steps = VERSIONS.read().unwrap_or_else(PoisonError::into_inner);
        tensors.into_iter().map(Self::current).collect()
    }

    /// [`Self::snapshot`] that has values even while a graph is being built.
    pub(super) fn snapshot_to_save<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        Trace::outside(|| Self::snapshot(tensors))
    }
}
