//! Recognises nodes that go on working in the memory of a result, so that nothing can read the value before them.

use super::restored;
use crate::dtype::Type;
use crate::kernel::RawView;
use crate::ops::unary;
use crate::tensor::{Op, TensorRef};

pub enum InPlace {
    /// The other operand has the shape of the result, and lies apart from it.
    Add(RawView),
    Mul(RawView),
    Activation,
}

/// Whether the tensor is these floats, perhaps under another shape.
pub fn is_same(tensor: TensorRef, result: RawView) -> bool {
    let view = RawView::if_sound(tensor).and_then(|view| view.reshaped(result.shape()));
    tensor.dtype() == Type::F32 && view.is_some_and(|view| view.is_same_memory(&result))
}

impl InPlace {
    /// What `node` does to `result`.
    pub fn of(node: TensorRef, result: RawView) -> Option<Self> {
        let holds_result = |source: TensorRef| is_same(source, result) && source.shape() == node.shape();
        let is_known = unary::is_activation(node) || matches!(node.op(), Op::Add | Op::Mul);
        (is_known && is_same(node, result) && !restored::is_needed(node)).then_some(())?;
        if unary::is_activation(node) {
            return holds_result(node.src(0)?).then_some(Self::Activation);
        }
        let [a, b] = [node.src(0)?, node.src(1)?];
        let other = RawView::if_sound(if holds_result(a) { b } else { holds_result(b).then_some(a)? })?;
        let other = other.repeated_to(node.shape())?.reshaped(result.shape()).filter(|_| !other.overlaps(&result))?;
        Some(if node.op() == Op::Add { Self::Add(other) } else { Self::Mul(other) })
    }
}
