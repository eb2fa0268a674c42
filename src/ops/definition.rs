//! What an op supplies, and what its kernel and its gradient rule are given.

use std::ffi::CStr;

use bytemuck::Pod;

use crate::error::Result;
use crate::kernel::{Exec, View};
use crate::tensor::{Context, MAX_SRC, TensorRef};

pub struct OpDef {
    pub name: &'static CStr,
    /// A formula, for DOT files.
    pub symbol: &'static CStr,
    /// Never called for an empty result. It must check whatever it relies on: clients edit nodes after building them.
    pub run: Option<fn(&Node, &Exec) -> Result<()>>,
    /// Whether `run` can compute a node with these types. It must not look at data.
    pub supports: fn(TensorRef) -> bool,
    /// Whether the allocator may put the result on a source of the same layout. Plugins rely on upstream's choices.
    pub in_place: bool,
    /// Whether each row of the result depends only on that row of the sources, repeated if need be, and not on the
    /// row's index. The planner may then run the op on a few rows at a time.
    pub row_local: bool,
    pub grad: Option<fn(&mut Backward) -> Result<()>>,
    /// Bit `i` is set when the result does not vary smoothly with source `i`, such as indices or a mere shape.
    pub constant_sources: u16,
}

impl OpDef {
    /// By default an op supports any sources that can be read as floats, and any result that can be written from them.
    pub const fn new(name: &'static CStr, symbol: &'static CStr) -> Self {
        Self {
            name,
            symbol,
            run: None,
            supports: converts,
            in_place: false,
            row_local: false,
            grad: None,
            constant_sources: 0,
        }
    }

    pub const fn run(self, run: fn(&Node, &Exec) -> Result<()>) -> Self {
        Self { run: Some(run), ..self }
    }

    pub const fn supports(self, supports: fn(TensorRef) -> bool) -> Self {
        Self { supports, ..self }
    }

    pub const fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    pub const fn row_local(self) -> Self {
        Self { row_local: true, ..self }
    }

    pub const fn grad(self, grad: fn(&mut Backward) -> Result<()>) -> Self {
        Self { grad: Some(grad), ..self }
    }

    pub const fn constant_in(self, source: usize) -> Self {
        Self { constant_sources: self.constant_sources | 1 << source, ..self }
    }

    /// Which sources of `node` need a gradient, given which tensors vary with a parameter.
    pub fn wanted_sources(&self, node: TensorRef, varies: impl Fn(TensorRef) -> bool) -> [bool; MAX_SRC] {
        std::array::from_fn(|index| self.constant_sources & 1 << index == 0 && node.src(index).is_some_and(&varies))
    }
}

fn converts(node: TensorRef) -> bool {
    node.dtype().encoder().is_some() && node.sources().all(|source| source.dtype().decoder().is_some())
}

/// A node as its kernel sees it.
pub struct Node<'a> {
    tensor: TensorRef,
    dst: View,
    /// Stand-ins for the first sources.
    parts: &'a [View],
}

impl<'a> Node<'a> {
    #[inline]
    pub fn new(tensor: TensorRef) -> Result<Self> {
        Ok(Self::over(tensor, View::of(tensor)?, &[]))
    }

    /// A row-local node, cut down to some rows of its result and of its sources.
    #[inline]
    pub fn over(tensor: TensorRef, dst: View, parts: &'a [View]) -> Self {
        Self { tensor, dst, parts }
    }

    /// For the shapes of sources that have no data, and for messages.
    #[inline]
    pub fn tensor(&self) -> TensorRef {
        self.tensor
    }

    #[inline]
    pub fn params<P: Pod>(&self) -> P {
        self.tensor.params()
    }

    #[inline]
    pub fn dst(&self) -> View {
        self.dst
    }

    #[inline]
    pub fn src(&self, index: usize) -> Result<View> {
        match self.parts.get(index) {
            Some(&part) => Ok(part),
            None => View::of(self.tensor.operand(index)?.checked()?),
        }
    }

    /// A source that must have the shape of the result.
    #[inline]
    pub fn matching_src(&self, index: usize) -> Result<View> {
        let source = self.src(index)?;
        ensure!(
            source.shape() == self.dst.shape(),
            "source {index}, {}, must have the result's shape",
            source.layout()
        );
        Ok(source)
    }

    pub fn optional_src(&self, index: usize) -> Result<Option<View>> {
        self.tensor.src(index).map(|_| self.src(index)).transpose()
    }
}

/// One step of the backward walk: turns the gradient of a node into those of its sources.
pub struct Backward<'a> {
    pub ctx: &'a Context,
    pub node: TensorRef,
    /// F32 in the node's shape, with any strides.
    pub grad: TensorRef,
    /// Which sources lead to a parameter.
    pub wanted: [bool; MAX_SRC],
    /// What the rule found: tensors that the node depends on, each with a term of its gradient. No term means zero.
    pub found: Vec<(TensorRef, TensorRef)>,
}

impl Backward<'_> {
    /// If source `index` needs a gradient, passes it to `rule`, which builds one of its shape.
    pub fn source(&mut self, index: usize, rule: impl FnOnce(TensorRef) -> Result<TensorRef>) -> Result<()> {
        if let Some(source) = self.node.src(index).filter(|_| self.wanted[index]) {
            self.found.push((source, rule(source)?));
        }
        Ok(())
    }
}
