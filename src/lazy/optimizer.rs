//! The optimizers that change parameters.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::engine::{Engine, uninterrupted};
use super::storage::Storage;
use super::trace::Trace;
use super::{DType, Tensor, Weights};
use crate::error::Result;
use crate::extras::safetensors;
use crate::extras::stored::ggml_shape;
use crate::gguf::Metadata;
use crate::graph::GraphRef;
use crate::opt::checkpoint::{STEPS, Saved, read_numbers, state_name};
use crate::opt::update::{self, Momentum, Update};
use crate::opt::{self, AdamwParams, OptimizerParams, SgdParams};
use crate::tensor::Context;

/// How much of the velocity is kept, the weight decay, and whether it is Nesterov's.
type Inertia = (f32, f32, bool);

/// The settings of some parameters. Where one is `None`, the optimizer's holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    /// See [`Optimizer::learning_rate`].
    pub learning_rate: Option<f32>,
    /// See [`Optimizer::weight_decay`].
    pub weight_decay: Option<f32>,
    /// See [`Optimizer::betas`].
    pub betas: Option<(f32, f32)>,
    /// See [`Optimizer::eps`].
    pub eps: Option<f32>,
    /// See [`Optimizer::momentum`].
    pub momentum: Option<f32>,
    /// See [`Optimizer::nesterov`].
    pub nesterov: Option<bool>,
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
    /// How much of its velocity gradient descent keeps, as in PyTorch. It starts as 0.
    pub momentum: f32,
    /// Whether that momentum is Nesterov's.
    pub nesterov: bool,
    /// If set, gradients whose joint length is above this are scaled down to it.
    pub max_grad_norm: Option<f32>,
    kind: opt::Optimizer,
    groups: Vec<Group>,
    trained: Vec<Trained>,
    steps: u64,
}

struct Trained {
    name: String,
    parameter: Tensor,
    group: Option<usize>,
    /// By their roles in a file. No other tensor shares their memory, so a step may write it.
    state: Vec<(&'static str, Tensor)>,
    /// The steps whose loss did not depend on it.
    skipped: u64,
}

const MOMENTS: [&str; 2] = ["m", "v"];
const VELOCITY: &str = "velocity";
const SKIPPED: &str = "skipped";

fn own_zeros(like: &Tensor) -> Result<Tensor> {
    Tensor::from_bytes(
        DType::F32,
        like.shape(),
        &crate::sys::memory::try_filled(0, like.elements() * size_of::<f32>())?,
    )
}

impl Optimizer {
    /// AdamW for the parameters among `weights`.
    pub fn adamw(weights: &Weights, learning_rate: f32) -> Result<Self> {
        Self::new(opt::Optimizer::Adamw, weights, learning_rate)
    }

    /// Gradient descent for the parameters among `weights`.
    pub fn sgd(weights: &Weights, learning_rate: f32) -> Result<Self> {
        Self::new(opt::Optimizer::Sgd, weights, learning_rate)
    }

    pub(crate) fn new(kind: opt::Optimizer, weights: &Weights, learning_rate: f32) -> Result<Self> {
        let (mut trained, mut seen) = (Vec::new(), HashSet::new());
        // A parameter that has two names is stepped once.
        for (name, parameter) in
            weights.iter().filter(|(_, tensor)| tensor.needs_gradient() && seen.insert(tensor.id()))
        {
            ensure!(
                parameter.is_parameter(),
                "{name:?} is computed from a parameter and is none itself, so it would not be trained. Make it a parameter, \
                 change the parameter with `assign`, or detach it to freeze it"
            );
            let roles = MOMENTS.iter().filter(|_| kind == opt::Optimizer::Adamw);
            let state = roles.map(|&role| Ok((role, own_zeros(parameter)?))).collect::<Result<_>>()?;
            trained.push(Trained { name: name.into(), parameter: parameter.clone(), group: None, state, skipped: 0 });
        }
        ensure!(!trained.is_empty(), "there is nothing to train: none of the weights is a parameter");
        let AdamwParams { beta1, beta2, eps, wd: weight_decay, .. } = OptimizerParams::default().adamw;
        let (betas, groups) = ((beta1, beta2), Vec::new());
        Ok(Self {
            learning_rate,
            weight_decay,
            betas,
            eps,
            momentum: 0.0,
            nesterov: false,
            max_grad_norm: None,
            kind,
            groups,
            trained,
            steps: 0,
        })
    }

    /// Gives the parameters among `members` settings of their own, and returns the group's number.
    pub fn add_group(&mut self, members: &Weights, settings: Group) -> Result<usize> {
        let places: HashMap<_, _> =
            self.trained.iter().enumerate().map(|(place, each)| (each.parameter.id(), place)).collect();
        let place = |(name, member): (&str, &Tensor)| {
            let place = places.get(&member.id()).filter(|&&place| self.trained[place].group.is_none());
            place
                .copied()
                .ok_or_else(|| error!("{name:?} is in another group already, or the optimizer does not train it"))
        };
        let found =
            members.iter().filter(|(_, member)| member.is_parameter()).map(place).collect::<Result<Vec<_>>>()?;
        found.into_iter().for_each(|place| self.trained[place].group = Some(self.groups.len()));
        self.groups.push(settings);
        Ok(self.groups.len() - 1)
    }

    /// The settings of the groups, which may be changed between steps.
    pub fn groups(&mut self) -> &mut [Group] {
        &mut self.groups
    }

    /// The steps so far, with those before a [`Self::load`].
    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub(crate) fn group_of(&self, OptimizerParams { adamw, sgd }: OptimizerParams) -> Group {
        let (rate, decay) =
            if self.kind == opt::Optimizer::Adamw { (adamw.alpha, adamw.wd) } else { (sgd.alpha, sgd.wd) };
        let (betas, eps) = (Some((adamw.beta1, adamw.beta2)), Some(adamw.eps));
        Group { learning_rate: Some(rate), weight_decay: Some(decay), betas, eps, ..Group::default() }
    }

    pub(crate) fn configure(&mut self, params: OptimizerParams) {
        let Group { learning_rate, weight_decay, .. } = self.group_of(params);
        (self.learning_rate, self.weight_decay) = (learning_rate.unwrap_or_default(), weight_decay.unwrap_or_default());
        (self.betas, self.eps) = ((params.adamw.beta1, params.adamw.beta2), params.adamw.eps);
    }

    pub(crate) fn parameters(&self) -> Vec<Tensor> {
        self.trained.iter().map(|trained| trained.parameter.clone()).collect()
    }

    /// Computes `loss` and its gradients, and changes the parameters. One that the loss does not depend on stays as it is.
    /// After an error they all do.
    pub fn step(&mut self, loss: &Tensor) -> Result<()> {
        self.update(&loss.used_gradients(&self.trained.iter().map(|trained| &trained.parameter).collect::<Vec<_>>())?)
    }

    /// A step with gradients of your own, such as the sum over several batches, under the parameters' names.
    pub fn apply(&mut self, gradients: &Weights) -> Result<()> {
        let gradient = |Trained { name, parameter, .. }: &Trained| {
            let gradient = gradients.get(name)?;
            ensure!(gradient.shape() == parameter.shape(), "{gradient:?} is no gradient for {name:?}, {parameter:?}");
            let is_plain = gradient.dtype() == DType::F32
                && gradient.0.value.get().is_none_or(|storage| storage.bytes().is_some());
            if is_plain {
                Ok(Some(gradient.current()))
            } else {
                gradient.map(super::op::Op::Cast, DType::F32).map(Some)
            }
        };
        self.update(&self.trained.iter().map(gradient).collect::<Result<Vec<_>>>()?)
    }

    /// What the op reads for a parameter, and its momentum if it has any.
    fn settings_of(&self, trained: &Trained) -> Result<(Vec<f32>, Option<Inertia>)> {
        let group = trained.group.map_or_else(Group::default, |group| self.groups[group]);
        let (alpha, wd) =
            (group.learning_rate.unwrap_or(self.learning_rate), group.weight_decay.unwrap_or(self.weight_decay));
        let ((beta1, beta2), eps) = (group.betas.unwrap_or(self.betas), group.eps.unwrap_or(self.eps));
        let kept = group.momentum.unwrap_or(self.momentum);
        ensure!((0.0..1.0).contains(&kept), "the momentum must be at least 0 and below 1, not {kept}");
        ensure!(kept == 0.0 || self.kind == opt::Optimizer::Sgd, "AdamW has betas in place of a momentum");
        let params =
            OptimizerParams { adamw: AdamwParams { alpha, beta1, beta2, eps, wd }, sgd: SgdParams { alpha, wd } };
        let settings = self.kind.settings(params, self.steps - trained.skipped + 1)?;
        Ok(if kept == 0.0 {
            (settings, None)
        } else {
            (vec![alpha, 0.0], Some((kept, wd, group.nesterov.unwrap_or(self.nesterov))))
        })
    }

    /// There is a gradient, or none, for each parameter.
    pub(crate) fn update(&mut self, gradients: &[Option<Tensor>]) -> Result<()> {
        ensure!(
            Trace::current().is_none(),
            "a graph that is built once, as a compiled function's is, cannot take a step"
        );
        let settings = self.trained.iter().map(|trained| self.settings_of(trained)).collect::<Result<Vec<_>>>()?;
        uninterrupted(|| Tensor::eval(&gradients.iter().flatten().collect::<Vec<_>>()))?;
        let (ctx, mut held, mut updates, mut versions) = (Context::growing(true)?, Vec::new(), Vec::new(), Vec::new());
        let mut leaf = |tensor: &Tensor| {
            held.push(tensor.storage()?);
            ctx.twin_of(held[held.len() - 1].tensor)
        };
        for ((Trained { parameter, state, .. }, gradient), (settings, momentum)) in
            self.trained.iter_mut().zip(gradients).zip(settings)
        {
            let Some(gradient) = gradient else { continue };
            if momentum.is_some() && state.is_empty() {
                state.push((VELOCITY, own_zeros(parameter)?));
            }
            let state = state.iter().map(|(_, tensor)| leaf(tensor)).collect::<Result<Vec<_>>>()?;
            // The op writes in place, and others may still read the old values.
            let version = Storage::copy_of(parameter.storage()?.tensor)?;
            updates.push(Update {
                parameter: ctx.twin_of(version.tensor)?,
                gradient: leaf(gradient)?,
                settings: leaf(&Tensor::new(&settings, &[settings.len()])?)?,
                moments: state[..].try_into().ok(),
                master: None,
                momentum: momentum.map(|(kept, weight_decay, nesterov)| Momentum {
                    velocity: state[0],
                    kept,
                    weight_decay,
                    nesterov,
                }),
            });
            versions.push((&*parameter, version));
        }
        let steps = update::steps(&ctx, &updates, self.max_grad_norm)?;
        let graph = GraphRef::new(&ctx, ctx.tensors().count().max(1), false)?;
        steps.iter().try_for_each(|&step| graph.expand(step, true))?;
        uninterrupted(|| Engine::new(graph, &[])?.run())?;
        Tensor::replace_versions(versions);
        self.trained
            .iter_mut()
            .zip(gradients)
            .for_each(|(trained, gradient)| trained.skipped += u64::from(gradient.is_none()));
        self.steps += 1;
        Ok(())
    }

    /// Writes the parameters, their state and the count of steps as safetensors. An earlier file is replaced only once the
    /// new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &Weights::default())
    }

    /// [`Self::save`] that also writes tensors which change without being trained, such as the running statistics of a batch
    /// norm. [`Self::load`] passes over them, and [`Weights::load`] reads them.
    pub fn save_with(&self, path: impl AsRef<Path>, others: &Weights) -> Result<()> {
        let count = |steps: u64| Tensor::new(&[steps], &[1]);
        let mut all = vec![(STEPS.to_owned(), count(self.steps)?)];
        let other_values = Tensor::snapshot_to_save(others.iter().map(|(_, tensor)| tensor));
        Tensor::eval(&other_values.iter().collect::<Vec<_>>())?;
        all.extend(others.iter().map(|(name, _)| name.to_owned()).zip(other_values));
        let values = Tensor::snapshot_to_save(self.trained.iter().map(|trained| &trained.parameter));
        for (Trained { name, state, skipped, .. }, values) in self.trained.iter().zip(values) {
            all.push((name.clone(), values));
            all.extend(state.iter().map(|(role, tensor)| (state_name(role, name), tensor.clone())));
            all.extend(
                (*skipped > 0).then(|| count(*skipped)).transpose()?.map(|count| (state_name(SKIPPED, name), count)),
            );
        }
        let named = all.iter().map(|(name, tensor)| tensor.named(name)).collect::<Result<Vec<_>>>()?;
        safetensors::write(path.as_ref(), &named, &Metadata::default())
    }

    /// Restores what [`Self::save`] wrote, so that training goes on to the same bits. The settings stay as they are.
    /// A file that does not fit changes nothing.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (path, mut saved) = (path.as_ref(), Saved::read(path.as_ref())?);
        let count = |saved: &mut Saved, name: &str, most: u64| {
            let count = u64::try_from(read_numbers(&saved.take(name, DType::I64, &[1])?)[0])
                .ok()
                .filter(|&count| count <= most);
            count.ok_or_else(|| error!(BadFile: "the count {name:?} in '{}' is negative or too large", path.display()))
        };
        let (steps, mut versions, mut states) = (count(&mut saved, STEPS, u64::MAX)?, Vec::new(), Vec::new());
        for Trained { name, parameter, .. } in &self.trained {
            let shape = parameter.shape();
            versions.push((
                parameter,
                Storage::new(DType::F32.stored(), ggml_shape(shape), &saved.take(name, DType::F32, shape)?)?,
            ));
            let roles = match self.kind {
                opt::Optimizer::Adamw => &MOMENTS[..],
                opt::Optimizer::Sgd => &[VELOCITY][..usize::from(saved.has(&state_name(VELOCITY, name)))],
            };
            let restored = |&role| {
                Ok((
                    role,
                    Tensor::from_bytes(DType::F32, shape, &saved.take(&state_name(role, name), DType::F32, shape)?)?,
                ))
            };
            let (state, skipped) = (roles.iter().map(restored).collect::<Result<Vec<_>>>()?, state_name(SKIPPED, name));
            states.push((state, if saved.has(&skipped) { count(&mut saved, &skipped, steps)? } else { 0 }));
        }
        Tensor::replace_versions(versions);
        self.trained.iter_mut().zip(states).for_each(|(trained, state)| (trained.state, trained.skipped) = state);
        self.steps = steps;
        Ok(())
    }
}

impl std::fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} for {} parameters, after {} steps", self.kind, self.trained.len(), self.steps)
    }
}
