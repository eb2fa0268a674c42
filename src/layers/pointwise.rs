//! Functions of each element. They compute in F32, whatever the types of their operands.

use super::{Binary, Unary, common_shape};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::binary::{add, div, mul, sub};
use crate::ops::formula::{Formula, shaped};
use crate::ops::{self, index, legal, repeat};
use crate::tensor::{Context, TensorRef, UnaryOp};

/// `None` where ggml has no op for the function.
pub fn ggml_unary(ctx: &Context, function: Unary, a: TensorRef) -> Option<Result<TensorRef>> {
    let op = match function {
        Unary::Square => return Some(ops::unary::sqr(ctx, a, New)),
        Unary::Sqrt => return Some(ops::unary::sqrt(ctx, a, New)),
        Unary::Log => return Some(ops::unary::log(ctx, a, New)),
        Unary::Sin => return Some(ops::unary::sin(ctx, a, New)),
        Unary::Cos => return Some(ops::unary::cos(ctx, a, New)),
        Unary::Neg => UnaryOp::Neg,
        Unary::Abs => UnaryOp::Abs,
        Unary::Sign => UnaryOp::Sgn,
        Unary::Exp => UnaryOp::Exp,
        Unary::Tanh => UnaryOp::Tanh,
        Unary::Floor => UnaryOp::Floor,
        Unary::Sigmoid => UnaryOp::Sigmoid,
        Unary::Softplus => UnaryOp::Softplus,
        Unary::Relu => UnaryOp::Relu,
        Unary::Silu => UnaryOp::Silu,
        Unary::Gelu => UnaryOp::GeluErf,
        Unary::GeluTanh => UnaryOp::Gelu,
        _ => return None,
    };
    Some(ops::unary::unary(ctx, a, op, New))
}

pub(super) fn unary(ctx: &Context, function: Unary, a: TensorRef) -> Result<TensorRef> {
    ggml_unary(ctx, function, Formula(ctx).floats(a)?).expect("the layers use only ggml's functions")
}

pub fn binary(ctx: &Context, function: Binary, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    let shape = common_shape(&[a, b])?;
    // The ops repeat only their second operand.
    let swaps = matches!(function, Binary::Add | Binary::Mul) && a.shape() != shape;
    let (a, b) = if swaps { (b, a) } else { (a, b) };
    let (a, b) = (Formula(ctx).repeated_to(Formula(ctx).floats(a)?, shape)?, Formula(ctx).floats(b)?);
    let greater = || is_positive(ctx, sub(ctx, a, b, New)?);
    let less = || is_positive(ctx, Formula(ctx).affine(sub(ctx, a, b, New)?, -1.0, 0.0)?);
    // Subtracting cannot tell equality, since equal infinities differ by NaN.
    let ordered = || mul(ctx, is_number(ctx, a)?, is_number(ctx, b)?, New);
    let equal = || sub(ctx, sub(ctx, ordered()?, greater()?, New)?, less()?, New);
    let a_if_nan_or = |wins: TensorRef| select(ctx, add(ctx, wins, not(ctx, is_number(ctx, a)?)?, New)?, a, b);
    match function {
        Binary::Add => add(ctx, a, b, New),
        Binary::Sub => sub(ctx, a, b, New),
        Binary::Mul => mul(ctx, a, b, New),
        Binary::Div => div(ctx, a, b, New),
        Binary::Maximum => a_if_nan_or(greater()?),
        Binary::Minimum => a_if_nan_or(less()?),
        Binary::Equal => equal(),
        Binary::NotEqual => not(ctx, equal()?),
        Binary::Less => less(),
        Binary::Greater => greater(),
        Binary::LessEqual => sub(ctx, ordered()?, greater()?, New),
        Binary::GreaterEqual => sub(ctx, ordered()?, less()?, New),
        _ => bail!(Unsupported: "only arrays have the function {function:?}"),
    }
}

/// 1 above zero, and otherwise 0. NaN stays.
pub(super) fn step(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    ops::unary::unary(ctx, a, UnaryOp::Step, New)
}

/// 0 for zero, and otherwise 1. NaN stays.
pub(super) fn is_nonzero(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    step(ctx, unary(ctx, Unary::Abs, a)?)
}

pub(super) fn not(ctx: &Context, truth: TensorRef) -> Result<TensorRef> {
    Formula(ctx).affine(truth, -1.0, 1.0)
}

/// The way through I32 turns NaN into 0.
fn is_positive(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    Formula(ctx).floats(Formula(ctx).converted(step(ctx, a)?, Type::I32)?)
}

fn is_number(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    is_positive(ctx, Formula(ctx).affine(unary(ctx, Unary::Abs, a)?, 1.0, 1.0)?)
}

/// NumPy's `where`: `a` where `condition` is not zero, and otherwise `b`. Two integer tensors give I32.
///
/// It looks each element up, since multiplying by the condition would turn an infinity that is not chosen into NaN.
pub fn select(ctx: &Context, condition: TensorRef, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
    let shape = common_shape(&[condition, a, b])?;
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len));
    let count = count.ok_or_else(|| error!("the shape {shape:?} has too many elements"))?;
    let dtype = if a.dtype().is_integer() && b.dtype().is_integer() { Type::I32 } else { Type::F32 };
    let listed = |each: TensorRef, dtype, listing| {
        shaped(
            ctx,
            legal::contiguous(ctx, Formula(ctx).repeated_to(Formula(ctx).converted(each, dtype)?, shape)?)?,
            listing,
        )
    };
    let pairs = repeat::concat(ctx, listed(a, dtype, [1, 1, count, 1])?, listed(b, dtype, [1, 1, count, 1])?, 1)?;
    let is_zero = listed(not(ctx, is_nonzero(ctx, condition)?)?, Type::I32, [1, count, 1, 1])?;
    shaped(ctx, index::get_rows(ctx, pairs, is_zero)?, shape)
}
