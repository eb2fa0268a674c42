//! Parameters, their gradients, and the optimizers that change them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::build::{Builder, Tracked};
use super::engine::Engine;
use super::node::Origin;
use super::storage::Storage;
use super::{DType, Tensor, Weights};
use crate::autodiff::build_backward;
use crate::backend::write_tensor;
use crate::error::Result;
use crate::extras::safetensors;
use crate::extras::stored::Named;
use crate::layers::{clip_factor, floats};
use crate::ops::Placement::New;
use crate::ops::{binary, copy, optimizer};
use crate::opt::checkpoint::{self, STEPS, state_name};
use crate::opt::{self, AdamwParams, OptimizerParams, SgdParams};
use crate::tensor::{Context, TensorFlag, TensorRef};

/// # Training
impl Tensor {
    /// An F32 copy that can be trained. An [`Optimizer`] changes its values, for all its clones. Tensors that were derived
    /// from it earlier keep the values that it had then.
    pub fn parameter(&self) -> Result<Self> {
        let values = self.astype(DType::F32)?.storage()?;
        Ok(self.parameter_from(Storage::copy_of(values.tensor)?.into()))
    }

    /// Computes this loss, which has one element, and its gradient for each of `parameters`. The gradient of one that it
    /// does not depend on is zero.
    pub fn gradients(&self, parameters: &[&Self]) -> Result<Vec<Self>> {
        ensure!(self.elements() == 1 && !self.is_integer(), "a loss is one float, not {self:?}; take its mean or sum");
        if let Some(other) = parameters.iter().find(|tensor| !tensor.is_parameter()) {
            bail!("{other:?} is not a parameter, so it has no gradient; make one before computing the loss");
        }
        let (loss, mut builder) = (self.current(), Builder::new(Tracked::Recompute)?);
        let value = builder.output(&loss)?;
        let leafs: Vec<_> = parameters.iter().map(|parameter| builder.find(&parameter.current())).collect();
        ensure!(
            leafs.iter().any(Option::is_some),
            "the loss {self:?} depends on none of the parameters; it must be built anew after each step"
        );
        leafs.iter().flatten().try_for_each(|leaf| leaf.declare(TensorFlag::Param))?;
        let seed = builder.leaf(&Self::full(&[], 1.0)?.storage()?)?;
        let ctx = &builder.ctx;
        let root = copy::cont(ctx, floats(ctx, value)?)?;
        root.declare(TensorFlag::Loss)?;

        let forward = builder.graph(&[root])?;
        let graph = opt::extended(ctx, Some(forward), 6 * forward.size(), |graph| {
            build_backward(ctx, graph, |position| Ok((forward.node(position) == root).then_some(seed)))
        })?;
        let engine = Engine::new(graph, &builder.devices())?;
        engine.run()?;
        loss.keep(value)?;
        let gradient = |(parameter, leaf): (&&Self, Option<TensorRef>)| match leaf.and_then(|leaf| graph.grad(leaf)) {
            Some(found) => Ok(parameter.with_storage(Storage::copy_of(found)?.into(), Origin::Given)),
            None => Self::zeros(parameter.shape()),
        };
        parameters.iter().zip(leafs).map(gradient).collect()
    }
}

/// Changes parameters so that a loss falls. Its public fields may be set between steps.
///
/// ```
/// use ggml::{Optimizer, Tensor, Weights};
///
/// let slope = Tensor::zeros(&[])?.parameter()?;
/// let mut optimizer = Optimizer::sgd(&Weights::from_iter([("slope", slope.clone())]), 0.1)?;
/// let (x, y) = (Tensor::new(&[1.0, 2.0], &[2])?, Tensor::new(&[3.0, 6.0], &[2])?);
/// for _ in 0..30 {
///     let loss = (&x * &slope - &y)?.square()?.mean(..)?;
///     optimizer.step(&loss)?;
/// }
/// assert!((slope.item::<f32>()? - 3.0).abs() < 1e-4);
/// # Ok::<(), ggml::Error>(())
/// ```
pub struct Optimizer {
    /// It may be 0, as in the first step of a warm-up.
    pub learning_rate: f32,
    /// Each step shrinks the parameters by this times the learning rate. It starts as 0.
    pub weight_decay: f32,
    /// How much of the mean gradient, and of the mean squared gradient, AdamW keeps. They start as 0.9 and 0.999.
    pub betas: (f32, f32),
    /// What AdamW adds to its divisor. It starts as 1e-8.
    pub eps: f32,
    /// If set, gradients whose joint length is above this are scaled down to it.
    pub max_grad_norm: Option<f32>,
    kind: opt::Optimizer,
    trained: Vec<Trained>,
    steps: u64,
}

struct Trained {
    name: String,
    parameter: Tensor,
    /// No tensor shares these, so a step may write them.
    moments: Option<[Arc<Storage>; 2]>,
}

impl Optimizer {
    /// AdamW for the parameters among `weights`.
    pub fn adamw(weights: &Weights, learning_rate: f32) -> Result<Self> {
        Self::new(opt::Optimizer::Adamw, weights, learning_rate)
    }

    /// Plain gradient descent for the parameters among `weights`.
    pub fn sgd(weights: &Weights, learning_rate: f32) -> Result<Self> {
        Self::new(opt::Optimizer::Sgd, weights, learning_rate)
    }

    pub(crate) fn new(kind: opt::Optimizer, weights: &Weights, learning_rate: f32) -> Result<Self> {
        let (mut trained, mut seen) = (Vec::new(), HashSet::new());
        // A parameter that has two names is stepped once.
        for (name, parameter) in weights.iter().filter(|(_, tensor)| tensor.is_parameter() && seen.insert(tensor.id()))
        {
            let zeros = || Tensor::zeros(parameter.shape())?.storage();
            let moments = if kind == opt::Optimizer::Adamw { Some([zeros()?, zeros()?]) } else { None };
            trained.push(Trained { name: name.into(), parameter: parameter.clone(), moments });
        }
        ensure!(!trained.is_empty(), "there is nothing to train: none of the weights is a parameter");
        let AdamwParams { beta1, beta2, eps, wd: weight_decay, .. } = OptimizerParams::default().adamw;
        Ok(Self {
            learning_rate,
            weight_decay,
            betas: (beta1, beta2),
            eps,
            max_grad_norm: None,
            kind,
            trained,
            steps: 0,
        })
    }

    /// The steps so far, with those before a [`Self::load`].
    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub(crate) fn configure(&mut self, OptimizerParams { adamw, sgd }: OptimizerParams) {
        (self.betas, self.eps) = ((adamw.beta1, adamw.beta2), adamw.eps);
        (self.learning_rate, self.weight_decay) =
            if self.kind == opt::Optimizer::Adamw { (adamw.alpha, adamw.wd) } else { (sgd.alpha, sgd.wd) };
    }

    /// Computes `loss` and its gradients, and changes the parameters. After an error they are as they were.
    pub fn step(&mut self, loss: &Tensor) -> Result<()> {
        self.update(&loss.gradients(&self.trained.iter().map(|trained| &trained.parameter).collect::<Vec<_>>())?)
    }

    /// A step with gradients of your own, such as the sum over several batches, under the parameters' names.
    pub fn apply(&mut self, gradients: &Weights) -> Result<()> {
        let gradient = |Trained { name, parameter, .. }: &Trained| {
            let gradient = gradients.get(name)?;
            ensure!(gradient.shape() == parameter.shape(), "{gradient:?} is no gradient for {name:?}, {parameter:?}");
            gradient.astype(DType::F32)
        };
        self.update(&self.trained.iter().map(gradient).collect::<Result<Vec<_>>>()?)
    }

    fn update(&mut self, gradients: &[Tensor]) -> Result<()> {
        let Self { learning_rate: alpha, weight_decay: wd, betas: (beta1, beta2), eps, .. } = *self;
        let params =
            OptimizerParams { adamw: AdamwParams { alpha, beta1, beta2, eps, wd }, sgd: SgdParams { alpha, wd } };
        let settings = self.kind.settings(params, self.steps + 1)?;
        Tensor::eval(&gradients.iter().collect::<Vec<_>>())?;

        let mut builder = Builder::new(Tracked::Reuse)?;
        let settings = builder.leaf(&Tensor::new(&settings, &[settings.len()])?.storage()?)?;
        let gradients = gradients.iter().map(|each| builder.leaf(&each.storage()?)).collect::<Result<Vec<_>>>()?;
        let factor = self.max_grad_norm.map(|max_norm| clip_factor(&builder.ctx, &gradients, max_norm)).transpose()?;
        let (mut versions, mut steps) = (Vec::new(), Vec::new());
        for (Trained { parameter, moments, .. }, gradient) in self.trained.iter().zip(gradients) {
            // The op writes in place, and others may still read the old values.
            let version = Storage::copy_of(parameter.storage()?.tensor)?;
            let moments = if let Some([m, v]) = moments { Some([builder.leaf(m)?, builder.leaf(v)?]) } else { None };
            let ctx = &builder.ctx;
            let gradient = factor.map_or(Ok(gradient), |factor| binary::mul(ctx, gradient, factor, New))?;
            steps.push(optimizer::step(ctx, ctx.twin_of(version.tensor)?, gradient, moments, settings)?);
            versions.push(version);
        }
        Engine::new(builder.graph(&steps)?, &builder.devices())?.run_to_the_end()?;
        self.trained.iter().zip(versions).for_each(|(trained, version)| trained.parameter.replace_version(version));
        self.steps += 1;
        Ok(())
    }

    /// The count of steps, the parameters with these `values`, and then the moments.
    fn named_state(&self, ctx: &Context, values: &[Arc<Storage>]) -> Result<Vec<Named>> {
        let mut all = vec![checkpoint::numbers(ctx, STEPS, &[self.steps as i64])?];
        for (Trained { name, parameter, .. }, storage) in self.trained.iter().zip(values) {
            all.push(Named { name: name.clone(), tensor: storage.tensor, axes: parameter.axes() });
        }
        for Trained { name, parameter, moments } in &self.trained {
            for (role, storage) in ["m", "v"].into_iter().zip(moments.iter().flatten()) {
                all.push(Named { name: state_name(role, name), tensor: storage.tensor, axes: parameter.axes() });
            }
        }
        Ok(all)
    }

    fn values(&self) -> Result<Vec<Arc<Storage>>> {
        self.trained.iter().map(|trained| trained.parameter.storage()).collect()
    }

    /// Writes the parameters, the moments and the count of steps as safetensors. An earlier file is replaced only once the
    /// new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (ctx, values) = (Context::growing(false)?, self.values()?);
        safetensors::write(path.as_ref(), &self.named_state(&ctx, &values)?)
    }

    /// Restores what [`Self::save`] wrote, so that training goes on to the same bits. The public fields stay as they are.
    /// A file that does not fit changes nothing.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (ctx, values) = (Context::growing(false)?, self.values()?);
        let named = self.named_state(&ctx, &values)?;
        let stored = checkpoint::read(path.as_ref(), &named)?;
        let steps = u64::try_from(checkpoint::read_numbers(&stored[0])[0]);
        let steps =
            steps.map_err(|_| error!(BadFile: "the count of steps in '{}' is negative", path.as_ref().display()))?;

        let mut tensors = named.iter().map(|named| named.tensor).zip(&stored).skip(1);
        let restored = |(old, bytes): (TensorRef, &Vec<u8>)| Storage::new(old.dtype(), old.shape(), bytes);
        let versions = tensors.by_ref().take(values.len()).map(restored).collect::<Result<Vec<_>>>()?;
        tensors.try_for_each(|(moment, bytes)| write_tensor(moment, 0, bytes))?;
        self.trained.iter().zip(versions).for_each(|(trained, version)| trained.parameter.replace_version(version));
        self.steps = steps;
        Ok(())
    }
}

impl std::fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} for {} parameters, after {} steps", self.kind, self.trained.len(), self.steps)
    }
}
