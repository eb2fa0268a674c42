//! Turns recipes into ggml's tensors.

use std::collections::HashMap;
use std::sync::Arc;

use super::node::{Origin, Recipe, set_long_name};
use super::storage::Storage;
use super::{Device, Tensor};
use crate::error::Result;
use crate::extras::stored::ggml_shape;
use crate::graph::GraphRef;
use crate::ops::copy::cont;
use crate::ops::legal;
use crate::tensor::{Context, Layout, Op, TensorFlag, TensorRef};

/// What to make of the tensors that depend on parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracked {
    /// Use their values, if they have any.
    Reuse,
    /// Compute them again, so that a gradient can flow through them.
    Recompute,
    /// Compute them from the latest versions of the parameters.
    Follow,
}

pub struct Builder {
    pub ctx: Context,
    tracked: Tracked,
    has_plugins: bool,
    /// By the tensor's address, which stays its own while it is held here.
    made: HashMap<usize, (Tensor, TensorRef)>,
    storages: Vec<Arc<Storage>>,
    /// Each parameter that is followed, and the version that was used.
    followed: Vec<(Tensor, Tensor)>,
}

impl Builder {
    pub fn new(tracked: Tracked) -> Result<Self> {
        let (ctx, has_plugins) = (Context::growing(true)?, Device::all().len() > 1);
        Ok(Self { ctx, tracked, has_plugins, made: HashMap::new(), storages: vec![], followed: vec![] })
    }

    /// A leaf that reads `storage`.
    pub fn leaf(&mut self, storage: &Arc<Storage>) -> Result<TensorRef> {
        self.storages.push(storage.clone());
        self.ctx.twin_of(storage.tensor)
    }

    /// The leaf to fill for a stand-in.
    pub fn input(&mut self, stand_in: &Tensor) -> Result<TensorRef> {
        ensure!(matches!(*stand_in.origin(), Origin::Input), "{stand_in:?} is not a stand-in for an input");
        let leaf = self.ctx.new_tensor(stand_in.dtype().0, ggml_shape(stand_in.shape()))?;
        leaf.declare(TensorFlag::Input)?;
        ensure!(self.made.insert(stand_in.id(), (stand_in.clone(), leaf)).is_none(), "an input is listed twice");
        Ok(leaf)
    }

    /// A contiguous node that holds the values of `tensor` after the computation.
    pub fn output(&mut self, tensor: &Tensor) -> Result<TensorRef> {
        let result = self.add(tensor)?;
        let is_own = result.layout().is_contiguous() && result.base().op() != Op::None;
        let result = if is_own { result } else { cont(&self.ctx, result)? };
        result.declare(TensorFlag::Output).map(|()| result)
    }

    /// Builds `root` and its ancestors, on a stack of its own. It is not a parameter, but may be a version of one.
    pub fn add(&mut self, root: &Tensor) -> Result<TensorRef> {
        // A tensor comes up a second time, with its recipe, once its sources are built.
        let mut stack: Vec<(Tensor, Option<Recipe>)> = vec![(root.clone(), None)];
        while let Some((tensor, recipe)) = stack.pop() {
            let made = match recipe {
                _ if self.made.contains_key(&tensor.id()) => continue,
                Some(Recipe { sources, build, .. }) => {
                    let sources: Vec<_> = sources.iter().map(|source| self.made[&source.id()].1).collect();
                    let sources =
                        sources.into_iter().map(|source| self.readable(source)).collect::<Result<Vec<_>>>()?;
                    let made = build(&self.ctx, &sources)?;
                    if sources.contains(&made) { made } else { named(made, &tensor, "after ") }
                }
                None => match self.recipe_of(&tensor)? {
                    Some(recipe) => {
                        stack.push((tensor, Some(recipe.clone())));
                        stack.extend(recipe.sources.into_iter().map(|source| (source, None)));
                        continue;
                    }
                    None => named(self.values_of(&tensor)?, &tensor, ""),
                },
            };
            self.made.insert(tensor.id(), (tensor, made));
        }
        Ok(self.made[&root.id()].1)
    }

    /// A plugin may accept an op on a transposed view, and then abort on it.
    fn readable(&self, source: TensorRef) -> Result<TensorRef> {
        if self.has_plugins { legal::layout(&self.ctx, source, Layout::has_contiguous_rows) } else { Ok(source) }
    }

    /// `None` if the tensor's values are to be used.
    fn recipe_of(&self, tensor: &Tensor) -> Result<Option<Recipe>> {
        let may_reuse = !tensor.0.is_tracked || self.tracked == Tracked::Reuse;
        match &*tensor.origin() {
            Origin::Recipe(recipe) if !may_reuse || tensor.0.value.get().is_none() => Ok(Some(recipe.clone())),
            Origin::Input => bail!(
                "{tensor:?} is the input of a graph that is built once, so values that depend on it exist only as outputs"
            ),
            Origin::GraphOutput if self.tracked == Tracked::Recompute => bail!(
                "no gradient flows through a graph that is built once, and {tensor:?} comes from parameters through \
                 one; call the model directly, or detach that result"
            ),
            _ => Ok(None),
        }
    }

    fn values_of(&mut self, tensor: &Tensor) -> Result<TensorRef> {
        let parameter = match &*tensor.origin() {
            Origin::VersionOf(parameter) if self.tracked == Tracked::Follow => parameter.upgrade().map(Tensor),
            _ => None,
        };
        let version = parameter.as_ref().unwrap_or(tensor).current();
        self.followed.extend(parameter.map(|parameter| (parameter, version.clone())));
        self.leaf(version.0.value.get().expect("a tensor without a recipe has values"))
    }

    /// The leaf of a version, if anything that was built depends on it.
    pub fn find(&self, tensor: &Tensor) -> Option<TensorRef> {
        self.made.get(&tensor.id()).map(|&(_, made)| made)
    }

    /// Whether a parameter that is followed has changed since.
    pub fn is_stale(&self) -> bool {
        self.followed.iter().any(|(parameter, version)| parameter.current().id() != version.id())
    }

    /// Those that hold a leaf, apart from the CPU.
    pub fn devices(&self) -> Vec<Device> {
        let mut devices = Vec::new();
        for storage in &self.storages {
            if storage.device != Device::cpu() && !devices.contains(&storage.device) {
                devices.push(storage.device);
            }
        }
        devices
    }

    pub fn graph(&self, outputs: &[TensorRef]) -> Result<GraphRef> {
        let graph = GraphRef::new(&self.ctx, self.ctx.tensors().count().max(1), false)?;
        outputs.iter().try_for_each(|&output| graph.expand(output, true)).map(|()| graph)
    }
}

/// Errors of the computation and profiles show this name.
fn named(made: TensorRef, tensor: &Tensor, prefix: &str) -> TensorRef {
    tensor.0.nearest.iter().for_each(|nearest| set_long_name(made, prefix, &nearest.name));
    made
}
