//! The tensor, and how one is derived from others.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::DType;
use super::op::{Op, Rule, View};
use super::storage::Storage;
use super::trace::Trace;
use crate::array::MAX_AXES;
use crate::error::{Error, Result};
use crate::tensor::{MAX_NAME, TensorRef};

/// An array of up to eight axes, in NumPy's order.
///
/// Operations check their operands at once, and compute nothing until values are asked for. A clone is cheap, and is the
/// same tensor. Values never change, except those of a [parameter](Self::parameter).
///
/// Arithmetic on integers is exact, and wraps as NumPy's does. Arithmetic on floats is done in F32, and gives F32. What only
/// moves elements keeps their type.
#[derive(Clone)]
pub struct Tensor(pub(super) Arc<Node>);

pub(super) struct Node {
    dtype: DType,
    shape: Vec<usize>,
    /// Nodes are numbered as they are made, and are computed in about that order.
    pub serial: u64,
    pub nearest: Option<NearestWeight>,
    pub label: Option<Arc<str>>,
    /// A gradient can flow from it to a parameter. Such a node keeps its recipe after it is computed.
    pub is_tracked: bool,
    /// Depends on what a graph is given at each run, and so has no values of its own.
    pub is_traced: bool,
    /// A view that is always read through its source, since a copy would be multiplied in another way. So looking at it
    /// changes no later result.
    pub stays_a_view: bool,
    /// It was given its values when it was made, and was not computed.
    pub is_literal: bool,
    pub value: OnceLock<Arc<Storage>>,
    origin: Mutex<Origin>,
}

/// The weight that the fewest operations separate from a tensor, for messages.
#[derive(Clone)]
pub(super) struct NearestWeight {
    pub name: Arc<str>,
    distance: usize,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// It has values, and nothing else.
    Given,
    /// A graph is given its values at each run.
    Input(Arc<Trace>),
    /// A graph reads this parameter's latest values at each run.
    Follows(Tensor),
    /// It was computed from parameters in a way that keeps no recipe for a gradient. The text names the way.
    CutOff(&'static str),
    Recipe(Arc<Recipe>),
    /// It stands for its latest version, which an optimizer replaces. Recipes hold the version and not the parameter, so
    /// their values do not depend on when they are computed.
    Parameter(Tensor),
    VersionOf(Weak<Node>),
}

pub(super) struct Recipe {
    pub op: Op,
    pub sources: Vec<Tensor>,
}

static SERIAL: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LABEL: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Later nodes have higher serial numbers than this one.
pub(crate) fn next_serial() -> u64 {
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

/// Gives the tensors that `body` derives on this thread a name, which profiles and the errors of a computation show.
pub fn labelled<R>(label: impl Into<Arc<str>>, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<Arc<str>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LABEL.set(self.0.take());
        }
    }
    let _outer = Restore(LABEL.replace(Some(label.into())));
    body()
}

impl Node {
    pub fn new(dtype: DType, shape: Vec<usize>, origin: Origin) -> Self {
        let is_tracked =
            matches!(origin, Origin::VersionOf(_) | Origin::Follows(_) | Origin::CutOff(_)) && dtype.is_real();
        let is_traced = matches!(origin, Origin::Input(_) | Origin::Follows(_));
        let (serial, origin, value) = (next_serial(), Mutex::new(origin), OnceLock::new());
        Self {
            dtype,
            shape,
            serial,
            nearest: None,
            label: None,
            is_tracked,
            is_traced,
            stays_a_view: false,
            is_literal: false,
            value,
            origin,
        }
    }

    fn take_sources(&mut self) -> Vec<Tensor> {
        match std::mem::replace(self.origin.get_mut().unwrap_or_else(PoisonError::into_inner), Origin::Given) {
            Origin::Recipe(recipe) => Arc::into_inner(recipe).map_or_else(Vec::new, |recipe| recipe.sources),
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

/// The count of elements, if a tensor can have this shape.
pub(super) fn checked_count(shape: &[usize]) -> Result<usize> {
    let axes = shape.len();
    ensure!(axes <= MAX_AXES, Unsupported: "the shape {shape:?} has {axes} dimensions, and a tensor at most {MAX_AXES}");
    // Lengths of 0 are left out, so that no part of a shape overflows either.
    let bytes = shape.iter().try_fold(size_of::<f64>(), |bytes, &len| bytes.checked_mul(len.max(1)));
    ensure!(bytes.is_some_and(|bytes| bytes <= isize::MAX as usize), "the shape {shape:?} has too many elements");
    Ok(shape.iter().product())
}

impl Tensor {
    /// The length of each axis, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// How many axes there are.
    pub fn axes(&self) -> usize {
        self.shape().len()
    }

    /// How many elements there are.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether this depends on the inputs of a [`Graph`](super::Graph) that is being built, so that its values cannot be read.
    pub fn is_traced(&self) -> bool {
        self.0.is_traced
    }

    pub(super) fn origin(&self) -> MutexGuard<'_, Origin> {
        self.0.origin.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn recipe(&self) -> Option<Arc<Recipe>> {
        if let Origin::Recipe(recipe) = &*self.origin() { Some(recipe.clone()) } else { None }
    }

    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn stored(storage: Storage, dtype: DType, shape: &[usize], name: Option<&str>) -> Self {
        let mut node = Node::new(dtype, shape.to_vec(), Origin::Given);
        node.nearest = name.map(|name| NearestWeight { name: name.into(), distance: 0 });
        name.iter().for_each(|name| set_long_name(storage.tensor, "", name));
        (node.is_literal, node.value) = (true, Arc::new(storage).into());
        Self(node.into())
    }

    /// A node with this one's type, shape and name, and nothing of its history.
    pub(super) fn node_like(&self, origin: Origin) -> Node {
        let mut node = Node::new(self.dtype(), self.shape().to_vec(), origin);
        node.nearest = self.0.nearest.clone();
        node
    }

    pub(super) fn with_storage(&self, storage: Arc<Storage>, origin: Origin) -> Self {
        let mut node = self.node_like(origin);
        node.value = storage.into();
        Self(node.into())
    }

    /// The result of `op`. The caller has checked that it suits the sources, and has this type and shape.
    pub(super) fn derive(op: Op, sources: &[&Self], dtype: DType, shape: Vec<usize>) -> Result<Self> {
        checked_count(&shape)?;
        Ok(Self(Self::derived_node(op, sources, dtype, shape).into()))
    }

    pub(super) fn derived_node(op: Op, sources: &[&Self], dtype: DType, shape: Vec<usize>) -> Node {
        let sources: Vec<_> = sources.iter().map(|source| source.current()).collect();
        let nearest = sources.iter().filter_map(|source| source.0.nearest.as_ref()).min_by_key(|near| near.distance);
        let nearest = nearest.map(|near| NearestWeight { name: near.name.clone(), distance: near.distance + 1 });
        let passes_gradients = dtype.is_real() && !matches!(op, Op::Alias(Rule::Stop));
        let is_tracked = passes_gradients && sources.iter().any(|source| source.0.is_tracked);
        let is_traced = sources.iter().any(|source| source.0.is_traced);
        let stays_a_view = match &op {
            Op::View(View::Reshape | View::Slice(_)) => sources[0].0.stays_a_view || dtype.is_quantized(),
            op => matches!(op, Op::View(_)),
        };
        let mut node = Node::new(dtype, shape, Origin::Recipe(Recipe { op, sources }.into()));
        (node.nearest, node.is_tracked, node.is_traced, node.stays_a_view) =
            (nearest, is_tracked, is_traced, stays_a_view);
        node.label = LABEL.try_with(|label| label.borrow().clone()).ok().flatten();
        node
    }

    /// [`Self::derive`] from this tensor alone, in its shape.
    pub(super) fn map(&self, op: Op, dtype: DType) -> Result<Self> {
        Self::derive(op, &[self], dtype, self.shape().to_vec())
    }
}

/// Of a name that is too long for ggml, the end says the most.
pub(super) fn set_long_name(tensor: TensorRef, prefix: &str, name: &str) {
    let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME - 1 - prefix.len()));
    tensor.set_joined_name(&[prefix.as_bytes(), &name.as_bytes()[start..]]);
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
