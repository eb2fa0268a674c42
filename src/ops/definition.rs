//! What an op supplies, and what its gradient rule is given.

use std::ffi::CStr;

use crate::error::Result;
use crate::kernel::{Exec, Node, ViewMut};
use crate::tensor::{Context, MAX_SRC, TensorRef};

/// Computes a node into its result.
pub type Kernel = fn(&Node, ViewMut, &Exec) -> Result<()>;

pub struct OpDef {
    pub name: &'static CStr,
    /// A formula, for DOT files.
    pub symbol: &'static CStr,
    /// Never called for an empty result. It must check whatever it relies on: clients edit nodes after building them.
    pub run: Option<Kernel>,
    /// Whether `run` can compute a node with these types. It must not look at data.
    pub supports: fn(TensorRef) -> bool,
    /// Whether the allocator may put the result on a source of the same layout. Plugins rely on upstream's choices.
    pub in_place: bool,
    /// Whether each row of the result depends only on that row of the sources, repeated if need be, and not on the
    /// row's index. The planner may then run the op on a few rows at a time.
    pub row_local: bool,
    /// Whether `run` reads source 0 in the interleaved form of a repacked weight. Other kernels get a plain copy.
    pub reads_strips: bool,
    /// Bit `i` is set when `run` updates source `i`, through [`Node::take_state`].
    pub state: u16,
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
            reads_strips: false,
            state: 0,
            grad: None,
            constant_sources: 0,
        }
    }

    pub const fn run(self, run: Kernel) -> Self {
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

    pub const fn reads_strips(self) -> Self {
        Self { reads_strips: true, ..self }
    }

    pub const fn updates(self, source: usize) -> Self {
        Self { state: self.state | 1 << source, ..self }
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
