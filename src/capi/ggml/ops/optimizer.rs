//! Optimizer steps.

use crate::capi::args::build;
use crate::ops::optimizer;
use crate::tensor::{ContextPtr, TensorPtr};

/// One AdamW step, which updates the parameter `a` and its moments `m` and `v` in place. `adamw_params` holds seven
/// floats: the learning rate, beta1, beta2, eps, the weight decay, 1 / (1 - beta1^t) and 1 / (1 - beta2^t), where t
/// counts steps from 1. `a`, `m` and `v` must be F32; `ggml-opt.h` also trains F16 and BF16 parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_step_adamw(
    ctx: ContextPtr,
    a: TensorPtr,
    grad: TensorPtr,
    m: TensorPtr,
    v: TensorPtr,
    adamw_params: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, grad, m, v, adamw_params], |ctx, [a, grad, m, v, adamw_params]| {
        optimizer::opt_step_adamw(ctx, [a, grad, m, v, adamw_params])
    })
}

/// One step of gradient descent, in place: a = a * (1 - rate * decay) - rate * grad. `sgd_params` holds the rate and
/// the decay. `a` must be F32.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_step_sgd(
    ctx: ContextPtr,
    a: TensorPtr,
    grad: TensorPtr,
    sgd_params: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, grad, sgd_params], |ctx, [a, grad, sgd_params]| optimizer::opt_step_sgd(ctx, [a, grad, sgd_params]))
}
