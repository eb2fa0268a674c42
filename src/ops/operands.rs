//! Checks for ops with many operands. The constructor and the kernel of such an op share one function that checks them.

use super::Node;
use crate::error::Result;
use crate::kernel::{Dense, Exec, View};
use crate::tensor::{Context, Shape, TensorRef};

/// Refuses all but a float tensor of this shape. Messages call it `role`.
pub fn expect(role: &str, a: TensorRef, shape: Shape) -> Result<()> {
    ensure!(a.dtype().is_float(), "{role} is {a}, but must be f32, f16 or bf16");
    ensure!(a.shape() == shape, "{role} is {a}, but must have the shape {shape:?}");
    Ok(())
}

/// Applies one of the functions of `legal` to each operand.
pub fn each<const N: usize>(
    ctx: &Context,
    mut operands: [TensorRef; N],
    make_legal: impl Fn(&Context, TensorRef) -> Result<TensorRef>,
) -> Result<[TensorRef; N]> {
    for operand in &mut operands {
        *operand = make_legal(ctx, *operand)?;
    }
    Ok(operands)
}

/// The first `N` sources of a node.
pub fn sources<const N: usize>(node: TensorRef) -> Result<[TensorRef; N]> {
    let mut sources = [node; N];
    for (index, source) in sources.iter_mut().enumerate() {
        *source = node.operand(index)?.checked()?;
    }
    Ok(sources)
}

/// Views of tensors that the node's own writes cannot damage.
pub struct Inputs<'a, const N: usize>([Option<Dense<'a>>; N]);

impl<'a, const N: usize> Inputs<'a, N> {
    pub fn new(node: &Node<'a>, exec: &Exec, tensors: [TensorRef; N]) -> Result<Self> {
        let mut inputs = [const { None }; N];
        for (input, tensor) in inputs.iter_mut().zip(tensors) {
            *input = Some(exec.input(node.source(tensor)?)?);
        }
        Ok(Self(inputs))
    }

    pub fn views(&self) -> [View<'_>; N] {
        self.0.each_ref().map(|input| input.as_ref().expect("`new` has filled them all").view())
    }
}
