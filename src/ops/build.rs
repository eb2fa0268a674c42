//! Makes nodes. Plugins read `op_params` and `src`, so constructors fill both exactly as ggml 1.0 does.

use bytemuck::Pod;

use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, Op, Shape, TensorRef};

/// Where an op puts a result that has the shape of its first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    New,
    /// Over that operand; the node is a view of it.
    InPlace,
}

/// A contiguous node. Sources are tensors, or options of them.
pub fn node<S: Into<Option<TensorRef>>>(
    ctx: &Context,
    op: Op,
    dtype: Type,
    shape: Shape,
    sources: impl IntoIterator<Item = S>,
) -> Result<TensorRef> {
    Ok(ctx.new_tensor(dtype, shape)?.computed_by(op, sources))
}

/// A node with the type and shape of `model`.
pub fn node_like<S: Into<Option<TensorRef>>>(
    ctx: &Context,
    op: Op,
    model: TensorRef,
    placement: Placement,
    sources: impl IntoIterator<Item = S>,
) -> Result<TensorRef> {
    match placement {
        Placement::New => node(ctx, op, model.dtype(), model.shape(), sources),
        Placement::InPlace => Ok(ctx.view_of(model)?.computed_by(op, sources)),
    }
}

impl TensorRef {
    /// Turns a fresh leaf into a node.
    pub fn computed_by<S: Into<Option<TensorRef>>>(self, op: Op, sources: impl IntoIterator<Item = S>) -> Self {
        self.set_op(op);
        for (index, source) in sources.into_iter().enumerate() {
            self.set_src(index, source.into());
        }
        self
    }

    pub fn with_params(self, params: impl Pod) -> Self {
        self.set_params(params);
        self
    }
}
