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

    /// This tensor, or what a parameter stands for now. Another thread may train it, so an operation that uses an operand
    /// twice first takes this.
    pub(super) fn current(&self) -> Self {
        let version = match &*self.origin() {
            Origin::Parameter(version) => version.clone(),
            _ => return self.clone(),
        };
        #[cfg(test)]
        tests::READ.with_borrow_mut(|read| read.as_mut().map(|read| read.push(self.id())));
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

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashSet;

    use super::*;
    use crate::lazy::{Attention, Border, Interpolation, Rope, Sampling, Sliding, Update, Weights, Window};

    thread_local! {
        /// The parameters whose versions this thread has taken.
        pub static READ: RefCell<Option<Vec<usize>>> = const { RefCell::new(None) };
    }

    #[test]
    fn an_operation_takes_one_version_of_each_operand() -> Result<()> {
        let new = |shape: &[usize]| Tensor::uniform(shape, 0).and_then(|values| values.parameter()).unwrap();
        let [x, y, z] = &[[4, 4, 4]; 3].map(|shape| new(&shape));
        let (matrix, [row, other], ones) = (&new(&[4, 4]), &[new(&[4]), new(&[4])], &Tensor::full(&[4], 1.0)?);
        let (positions, labels) = (&x.argsort(-1)?, &x.argmax(-1)?);
        let layer = |shape: &[usize]| Weights::from_iter([("weight", new(shape)), ("bias", new(&[4]))]);
        let (norm, dense, filters, sliding) = (&layer(&[4]), &layer(&[4, 4]), &layer(&[4, 4, 3]), Sliding::new(1, 1));
        let mut faults = Vec::new();
        macro_rules! each {
            ($($call:expr),+ $(,)?) => {$(
                READ.set(Some(Vec::new()));
                let (outcome, read) = ($call.map(drop), READ.take().unwrap());
                if outcome.is_err() || read.is_empty() || read.iter().collect::<HashSet<_>>().len() < read.len() {
                    faults.push(format!("{} took {} versions: {outcome:?}", stringify!($call), read.len()));
                }
            )+};
        }
        each![
            x.sum(0),
            x.var(0),
            x.logsumexp(0),
            x.softmax(0),
            x.log_softmax(0),
            x.cumsum(0),
            x.top_k(2, 0),
            x.argsort(0)
        ];
        each![x.pow(3.0), x.pow(y), x.select(y, z), x.clip(0.0, 1.0), x.nonzero(), x.detach(), x.contiguous()];
        each![x.cross_entropy(labels, -1), x.cross_entropy(y, -1), x.cross_entropies(labels, -1)];
        each![x.sample(Sampling::default(), 1), x.sample(Sampling { top_k: Some(2), top_p: 0.5, temperature: 1.0 }, 1)];
        each![
            x.linear(dense),
            labels.embedding(dense),
            x.layer_norm(norm, 0.1),
            x.rms_norm(norm, 0.1),
            x.dropout(0.5, 1)
        ];
        each![
            x.group_norm(norm, 2, 0.1),
            x.batch_norm_by(norm, row, other, 0.1),
            x.batch_norm_step(norm, [ones; 2], 0.1, 0.1)
        ];
        each![x.attention(y, z, &Attention::heads(2).causal()), x.attention(y, z, &Attention::heads(2).bias(matrix))];
        each![x.rope(2, 10.0, 1), x.rope_interleaved(1, 10.0, 0), x.rope_with(1, &Rope::new(1, 10.0))];
        each![
            x.conv1d(filters, Window::new(1, 1)),
            x.conv(filters, &[sliding]),
            x.conv_transpose(filters, &[sliding], 1)
        ];
        each![
            x.max_pool(&[3], &[sliding]),
            x.avg_pool(&[3], &[sliding]),
            x.interpolate(&[7], Interpolation::Linear, false)
        ];
        each![
            x.resampled(0, &[vec![(0, 0.5), (2, 0.5)]]),
            x.pad(&[[1, 2]], new(&[])),
            x.pad_by(&[[1, 2]], Border::Reflect)
        ];
        each![x.rfft(), new(&[4, 2]).fft(), new(&[4, 2]).ifft(), new(&[3, 2]).irfft(4), x.frames(2, 1), x.stft(row, 1)];
        each![x.matmul(y), Tensor::einsum("aab,bc->ac", &[x, matrix]), matrix.experts(x, labels)];
        each![x.take(labels, 0), x.take_along_axis(positions, 0), x.put_along_axis(positions, y, 0, Update::Add)];
        each![
            x.slice((1, labels)),
            x.with_slice(1, matrix),
            x.with_slice((1.., 2), row),
            x.updated(labels, row, Update::Maximum)
        ];
        each![
            x.flip(0),
            x.repeat(2, 0),
            x.tile(2, 0),
            x.tril(0),
            x.triu(0),
            Tensor::concatenate(&[x, y], 0),
            Tensor::stack(&[x, y], 0)
        ];
        assert_eq!(faults, [""; 0]);
        Ok(())
    }
}
