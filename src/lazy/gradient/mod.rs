//! Gradients. They are lazy tensors like any other, made from the rule of each primitive on the way back from the loss.

mod layers;
mod pointwise;
mod rules;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::node::{Origin, Recipe};
use super::op::{Op, Rule};
use super::{DType, Tensor};
use crate::array::Span;
use crate::array::indexing::Update;
use crate::error::Result;

/// What one reader adds to a tensor's gradient. The last two touch only a part of it, and cost no more than that part.
enum Term {
    Whole(Tensor),
    Slice(Vec<Span>, Tensor),
    Listed { outer: usize, lists: Vec<Tensor>, values: Tensor },
}

/// One node on the way back.
struct Step<'a> {
    sources: &'a [Tensor],
    result: &'a Tensor,
    /// F32, in the shape of the result.
    slope: &'a Tensor,
    /// Which sources lead to a parameter that is asked for.
    wanted: &'a [bool],
    terms: Vec<(usize, Term)>,
}

impl Step<'_> {
    /// If a source needs a gradient, takes it from `rule`, and sums it over the axes that the source was broadcast along.
    fn give(&mut self, source: usize, rule: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        if self.wanted[source] {
            self.terms.push((source, Term::Whole(rule()?.summed_to(self.sources[source].shape())?)));
        }
        Ok(())
    }
}

/// The terms of one tensor's gradient so far.
#[derive(Default)]
struct Sum {
    whole: Option<Tensor>,
    slices: Vec<(Vec<Span>, Tensor)>,
}

impl Sum {
    fn add(&mut self, term: Term, shape: &[usize]) -> Result<()> {
        match (term, self.whole.take()) {
            (Term::Whole(term), None) => self.whole = Some(term),
            (Term::Whole(term), Some(sum)) => self.whole = Some((sum + term)?),
            (Term::Listed { outer, lists, values }, sum) => {
                self.whole = Some(sum.map_or_else(|| Tensor::zeros(shape), Ok)?.scattered(
                    outer,
                    &lists,
                    &values,
                    Update::Add,
                )?);
            }
            (Term::Slice(spans, term), sum) => {
                self.whole = sum;
                self.slices.push((spans, term));
            }
        }
        Ok(())
    }

    fn total(self, shape: &[usize]) -> Result<Tensor> {
        let whole = self.whole.map_or_else(|| Tensor::zeros(shape), Ok)?;
        if self.slices.is_empty() {
            return Ok(whole);
        }
        let (regions, parts): (Vec<_>, Vec<_>) = self.slices.into_iter().unzip();
        let sources: Vec<_> = [&whole].into_iter().chain(&parts).collect();
        Tensor::derive(Op::Paste { regions, adds: true }, &sources, DType::F32, shape.to_vec())
    }
}

/// The nodes that `follows` leads to from `root`, sources first.
fn ancestors(root: &Tensor, follows: impl Fn(&Tensor) -> bool) -> Vec<(Tensor, Option<Arc<Recipe>>)> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root.clone()]);
    while let Some(tensor) = pending.pop() {
        if follows(&tensor) && seen.insert(tensor.id()) {
            let recipe = tensor.recipe();
            pending.extend(recipe.iter().flat_map(|recipe| recipe.sources.iter().cloned()));
            found.push((tensor, recipe));
        }
    }
    found.sort_unstable_by_key(|(tensor, _)| tensor.0.serial);
    found
}

/// The second computation of the nodes inside checkpoints, which the rules read in place of the first.
#[derive(Default)]
struct Again(HashMap<usize, Tensor>);

impl Again {
    fn of(&self, tensor: &Tensor) -> Tensor {
        self.0.get(&tensor.id()).unwrap_or(tensor).clone()
    }

    fn add(&mut self, result: &Tensor, start: u64) -> Result<()> {
        let is_inside = |tensor: &Tensor| {
            tensor.0.serial > start && tensor.0.value.get().is_none() && !self.0.contains_key(&tensor.id())
        };
        for (tensor, recipe) in ancestors(result, is_inside) {
            let Some(recipe) = recipe else { continue };
            let sources: Vec<_> = recipe.sources.iter().map(|source| self.of(source)).collect();
            let twin = Tensor::derive(
                recipe.op.clone(),
                &sources.iter().collect::<Vec<_>>(),
                tensor.dtype(),
                tensor.shape().to_vec(),
            )?;
            self.0.insert(tensor.id(), twin);
        }
        Ok(())
    }
}

/// For each parameter the gradient, not yet computed, or `None` if the loss does not depend on it.
fn backward(loss: &Tensor, parameters: &[&Tensor]) -> Result<Vec<Option<Tensor>>> {
    let (versions, nodes) =
        (Tensor::snapshot(parameters.iter().copied()), ancestors(loss, |tensor| tensor.0.is_tracked));
    let asked: HashSet<_> = parameters.iter().map(|parameter| parameter.id()).collect();
    let mut leads: HashSet<_> = versions.iter().map(Tensor::id).collect();
    for (tensor, recipe) in &nodes {
        match &*tensor.origin() {
            Origin::CutOff(way) => bail!(
                "no gradient flows through {way}, and {tensor:?} comes from parameters through one; compute it directly, or \
                 detach that result"
            ),
            Origin::VersionOf(parameter) if asked.contains(&parameter.as_ptr().addr()) => ensure!(
                leads.contains(&tensor.id()),
                "the loss holds values that the parameter {tensor:?} had before it last changed. What is derived from a \
                 parameter must be built anew after each step, or be detached"
            ),
            _ => {}
        }
        if recipe.as_ref().is_some_and(|recipe| recipe.sources.iter().any(|source| leads.contains(&source.id()))) {
            leads.insert(tensor.id());
        }
    }
    ensure!(leads.contains(&loss.id()), "the loss {loss:?} depends on none of the parameters");

    let seed = Sum { whole: Some(Tensor::full(loss.shape(), 1.0)?), slices: Vec::new() };
    let (mut sums, mut totals, mut again) = (HashMap::from([(loss.id(), seed)]), HashMap::new(), Again::default());
    for (tensor, recipe) in nodes.iter().rev() {
        let Some(slope) = sums.remove(&tensor.id()).map(|sum| sum.total(tensor.shape())).transpose()? else { continue };
        let Some(recipe) = recipe else {
            totals.insert(tensor.id(), slope);
            continue;
        };
        if let Op::Alias(Rule::Checkpoint(start)) = recipe.op {
            again.add(&recipe.sources[0], start)?;
        }
        let wanted: Vec<_> = recipe.sources.iter().map(|source| leads.contains(&source.id())).collect();
        let sources: Vec<_> = recipe.sources.iter().map(|source| again.of(source)).collect();
        let mut step =
            Step { sources: &sources, result: &again.of(tensor), slope: &slope, wanted: &wanted, terms: Vec::new() };
        match tensor.elements() == 0 || sources[0].elements() == 0 && sources.len() == 1 {
            true => (0..sources.len())
                .try_for_each(|source| step.give(source, || Tensor::zeros(sources[source].shape())))?,
            false => step.apply(&recipe.op)?,
        }
        for (source, term) in step.terms {
            sums.entry(recipe.sources[source].id()).or_default().add(term, sources[source].shape())?;
        }
    }
    Ok(versions.iter().map(|version| totals.get(&version.id()).cloned()).collect())
}

/// # Gradients
impl Tensor {
    /// Computes this loss, which has one element, and its gradient for each of `parameters`. The gradient of one that it
    /// does not depend on is zero.
    pub fn gradients(&self, parameters: &[&Self]) -> Result<Vec<Self>> {
        let found = self.used_gradients(parameters)?.into_iter().zip(parameters);
        found.map(|(gradient, parameter)| gradient.map_or_else(|| Self::zeros(parameter.shape()), Ok)).collect()
    }

    /// [`Self::gradients`] with `None` for a parameter that the loss does not depend on.
    pub(crate) fn used_gradients(&self, parameters: &[&Self]) -> Result<Vec<Option<Self>>> {
        ensure!(
            self.elements() == 1 && self.dtype().is_real(),
            "a loss is one float, not {self:?}; take its mean or sum"
        );
        if let Some(other) = parameters.iter().find(|tensor| !tensor.is_parameter()) {
            bail!("{other:?} is not a parameter, so it has no gradient; make one before computing the loss");
        }
        let loss = self.current();
        ensure!(!loss.is_traced(), "a graph that is built once, as a compiled function's is, cannot compute gradients");
        let found = backward(&loss, parameters)?;
        // A view that is asked for would keep its source too.
        let own = |gradient: Self| if gradient.0.stays_a_view { gradient.contiguous() } else { Ok(gradient) };
        let found = found.into_iter().map(|gradient| gradient.map(own).transpose()).collect::<Result<Vec<_>>>()?;
        Self::eval(&[&loss].into_iter().chain(found.iter().flatten()).collect::<Vec<_>>())?;
        let constant = |(gradient, parameter): (Option<Self>, &&Self)| {
            gradient.map(|gradient| Ok(parameter.with_storage(gradient.storage()?, Origin::Given))).transpose()
        };
        found.into_iter().zip(parameters).map(constant).collect()
    }

    /// Undoes a broadcast from `shape`.
    fn summed_to(&self, shape: &[usize]) -> Result<Self> {
        let added = self.axes() - shape.len();
        let is_repeated = |axis: usize| self.shape()[axis] != axis.checked_sub(added).map_or(1, |own| shape[own]);
        let is_reduced: Vec<_> = (0..self.axes()).map(is_repeated).collect();
        if is_reduced.contains(&true) {
            self.reduced(crate::layers::Reduction::Sum, &is_reduced)?.with_shape(shape)
        } else {
            self.with_shape(shape)
        }
    }
}
