//! Losses.

use crate::capi::args::build;
use crate::ops::loss;
use crate::tensor::{ContextPtr, TensorPtr};

/// The mean over the rows of -sum(b * log(softmax(a))), for logits `a` and labels `b` of one shape. A class whose label
/// is 0 may have a logit of minus infinity.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cross_entropy_loss(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| loss::cross_entropy_loss(ctx, a, b))
}

/// The gradient of `ggml_cross_entropy_loss` for its logits `b`, given the labels `c` and the gradient `a` of the loss.
/// A row of labels need not sum to 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cross_entropy_loss_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, b, c], |ctx, [a, b, c]| loss::cross_entropy_loss_back(ctx, a, b, c))
}
