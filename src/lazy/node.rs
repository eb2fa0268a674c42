//! The tensor, and how one is derived from others.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::DType;
use super::storage::Storage;
use crate::dtype::Type;
use crate::error::{Error, Result};
use crate::extras::stored::ggml_shape;
use crate::layers::shaped;
use crate::tensor::{Context, MAX_NAME, Shape, TensorRef};

/// An array of up to four axes, in NumPy's order.
///
/// Operations check their operands at once, and compute nothing until values are asked for. A clone is cheap, and is the
/// same tensor. Values never change, except those of a [parameter](Self::parameter).
///
/// Arithmetic is done in F32 and gives F32. Where NumPy would give integers, as for the sum of two integer tensors, it
/// is refused.
#[derive(Clone)]
pub struct Tensor(pub(super) Arc<Node>);

pub(super) struct Node {
    dtype: Type,
    shape: Vec<usize>,
    pub nearest: Option<NearestWeight>,
    /// Depends on a parameter. Such a node keeps its recipe after it is computed, for the gradient.
    pub is_tracked: bool,
    /// Depends on the input of a graph, and so has no values of its own.
    pub is_traced: bool,
    pub value: OnceLock<Arc<Storage>>,
    origin: Mutex<Origin>,
}

/// The weight that the fewest operations separate from a tensor, for messages.
#[derive(Clone)]
pub(super) struct NearestWeight {
    pub name: Arc<str>,
    distance: usize,
}

pub(super) type Build = dyn Fn(&Context, &[TensorRef]) -> Result<TensorRef> + Send + Sync;

#[derive(Clone)]
pub(super) enum Origin {
    /// It has values, and nothing else.
    Given,
    /// A graph is given its values at each run.
    Input,
    /// A graph has computed it from parameters, and keeps no recipe for a gradient to flow through.
    GraphOutput,
    Recipe(Recipe),
    /// It stands for its latest version, which an optimizer replaces. Recipes hold the version and not the parameter, so
    /// their values do not depend on when they are computed.
    Parameter(Tensor),
    VersionOf(Weak<Node>),
}

#[derive(Clone)]
pub(super) struct Recipe {
    pub operation: &'static str,
    pub sources: Vec<Tensor>,
    pub build: Arc<Build>,
}

impl Node {
    fn new(dtype: Type, shape: &[usize], origin: Origin) -> Self {
        let (shape, origin, value) = (shape.to_vec(), Mutex::new(origin), OnceLock::new());
        Self { dtype, shape, nearest: None, is_tracked: false, is_traced: false, value, origin }
    }

    fn take_sources(&mut self) -> Vec<Tensor> {
        match self.origin.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Origin::Recipe(recipe) => std::mem::take(&mut recipe.sources),
            _ => Vec::new(),
        }
    }
}

/// Frees a long chain in a loop, since recursion would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending = self.take_sources();
        while let Some(source) = pending.pop() {
            pending.extend(Arc::into_inner(source.0).iter_mut().flat_map(Node::take_sources));
        }
    }
}

/// The shape in ggml's order, if ggml can hold it.
pub(super) fn checked_shape(shape: &[usize]) -> Result<Shape> {
    ensure!(shape.len() <= 4, Unsupported: "the shape {shape:?} has {} dimensions, and ggml has 4", shape.len());
    // Lengths of 0 are left out, so that no part of a shape overflows either.
    let bytes = shape.iter().try_fold(size_of::<f64>(), |bytes, &len| bytes.checked_mul(len.max(1)));
    ensure!(bytes.is_some_and(|bytes| bytes <= isize::MAX as usize), "the shape {shape:?} has too many elements");
    Ok(ggml_shape(shape))
}

impl Tensor {
    /// The length of each axis, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype)
    }

    pub(super) fn axes(&self) -> usize {
        self.shape().len()
    }

    pub(super) fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    pub(super) fn is_integer(&self) -> bool {
        self.0.dtype.is_integer()
    }

    pub(super) fn origin(&self) -> MutexGuard<'_, Origin> {
        self.0.origin.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn stored(storage: Storage, shape: &[usize], name: Option<&str>) -> Self {
        let mut node = Node::new(storage.tensor.dtype(), shape, Origin::Given);
        node.nearest = name.map(|name| NearestWeight { name: name.into(), distance: 0 });
        name.iter().for_each(|name| set_long_name(storage.tensor, "", name));
        node.value = Arc::new(storage).into();
        Self(node.into())
    }

    /// A tensor with this one's shape and name, and nothing of its history.
    pub(super) fn with_storage(&self, storage: Arc<Storage>, origin: Origin) -> Self {
        let is_tracked = matches!(origin, Origin::VersionOf(_) | Origin::GraphOutput);
        let mut node = Node::new(storage.tensor.dtype(), self.shape(), origin);
        (node.nearest, node.is_tracked, node.value) = (self.0.nearest.clone(), is_tracked, storage.into());
        Self(node.into())
    }

    pub(super) fn parameter_from(&self, storage: Arc<Storage>) -> Self {
        Self(Arc::new_cyclic(|parameter| {
            let version = self.with_storage(storage, Origin::VersionOf(parameter.clone()));
            let mut node = Node::new(version.0.dtype, self.shape(), Origin::Parameter(version));
            node.nearest = self.0.nearest.clone();
            node
        }))
    }

    /// Gives a parameter new values of the same type and shape.
    pub(super) fn replace_version(&self, storage: Storage) {
        let version = self.with_storage(storage.into(), Origin::VersionOf(Arc::downgrade(&self.0)));
        *self.origin() = Origin::Parameter(version);
    }

    /// This tensor, or for a parameter its latest version.
    pub(super) fn current(&self) -> Self {
        match &*self.origin() {
            Origin::Parameter(version) => version.clone(),
            _ => self.clone(),
        }
    }

    /// Whether this came from [`Self::parameter`].
    pub fn is_parameter(&self) -> bool {
        matches!(*self.origin(), Origin::Parameter(_))
    }

    /// A stand-in of this type and shape, for the input of a graph.
    pub(crate) fn stand_in(&self) -> Self {
        let mut node = Node::new(self.0.dtype, self.shape(), Origin::Input);
        node.is_traced = true;
        Self(node.into())
    }

    /// A tensor of `shape` that `build` computes from `sources`. The result of `build` is reshaped to that.
    pub(super) fn derive(
        operation: &'static str,
        sources: &[&Self],
        shape: &[usize],
        build: impl Fn(&Context, &[TensorRef]) -> Result<TensorRef> + Send + Sync + 'static,
    ) -> Result<Self> {
        let ggml_shape = checked_shape(shape).map_err(|error| blame(operation, sources, error))?;
        let build = move |ctx: &Context, sources: &[TensorRef]| shaped(ctx, build(ctx, sources)?, ggml_shape);
        Self::from_recipe(operation, sources, shape, Arc::new(build))
    }

    fn from_recipe(operation: &'static str, sources: &[&Self], shape: &[usize], build: Arc<Build>) -> Result<Self> {
        let dtype = rehearse(sources, &*build).map_err(|error| blame(operation, sources, error))?;
        if shape.contains(&0) {
            return Self::from_bytes(dtype, shape, &[]);
        }
        let sources: Vec<_> = sources.iter().map(|source| source.current()).collect();
        let nearest = sources.iter().filter_map(|source| source.0.nearest.as_ref()).min_by_key(|near| near.distance);
        let nearest = nearest.map(|near| NearestWeight { name: near.name.clone(), distance: near.distance + 1 });
        let is_tracked = sources.iter().any(|source| source.0.is_tracked);
        let is_traced = sources.iter().any(|source| source.0.is_traced);
        let mut node = Node::new(dtype, shape, Origin::Recipe(Recipe { operation, sources, build }));
        (node.nearest, node.is_tracked, node.is_traced) = (nearest, is_tracked, is_traced);
        Ok(Self(node.into()))
    }

    /// [`Self::derive`] from this tensor alone.
    pub(super) fn map(
        &self,
        operation: &'static str,
        shape: &[usize],
        build: impl Fn(&Context, TensorRef) -> Result<TensorRef> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::derive(operation, &[self], shape, move |ctx, sources| build(ctx, sources[0]))
    }
}

/// Of a name that is too long for ggml, the end says the most.
pub(super) fn set_long_name(tensor: TensorRef, prefix: &str, name: &str) {
    let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME - 1 - prefix.len()));
    tensor.set_joined_name(&[prefix.as_bytes(), &name.as_bytes()[start..]]);
}

/// Builds a recipe on tensors without data, and returns the type of its result.
fn rehearse(sources: &[&Tensor], build: &Build) -> Result<Type> {
    thread_local! {
        static SPARE: Cell<Option<Context>> = const { Cell::new(None) };
    }
    let ctx = SPARE.try_with(Cell::take).ok().flatten().map_or_else(|| Context::growing(true), Ok)?;
    let stand_in = |source: &&Tensor| ctx.new_tensor(source.0.dtype, ggml_shape(source.shape()));
    let result = sources.iter().map(stand_in).collect::<Result<Vec<_>>>().and_then(|sources| build(&ctx, &sources));
    let dtype = result.map(TensorRef::dtype);
    ctx.reset();
    _ = SPARE.try_with(|spare| spare.set(Some(ctx)));
    dtype
}

/// Says which operation on which tensors has failed.
#[cold]
pub(super) fn blame(operation: &str, sources: &[&Tensor], error: Error) -> Error {
    let operands: Vec<_> = sources.iter().map(|source| format!("{source:?}")).collect();
    error.context(format_args!("{operation} of {}", operands.join(" and ")))
}

/// The form that messages use, such as `f32 [2, 384] (after 'dense.bias')`. It computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (dtype, shape) = (self.dtype(), self.shape());
        match &self.0.nearest {
            None => write!(f, "{dtype} {shape:?}"),
            Some(NearestWeight { name, distance: 0 }) => write!(f, "'{name}' {dtype} {shape:?}"),
            Some(NearestWeight { name, .. }) => write!(f, "{dtype} {shape:?} (after '{name}')"),
        }
    }
}
