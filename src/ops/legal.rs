//! Makes operands legal. Our kernels take anything, but plugins rely on what ggml 1.0's constructors assert, so a
//! constructor converts exactly those operands that upstream would refuse.

use super::Placement;
use super::copy::{cast, cont, cpy};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, Layout, TensorRef};

/// `a`, or a contiguous copy if its layout is not `acceptable`, as in `layout(ctx, a, Layout::is_contiguous)`.
pub fn layout(ctx: &Context, a: TensorRef, acceptable: fn(&Layout) -> bool) -> Result<TensorRef> {
    if acceptable(&a.layout()) { Ok(a) } else { cont(ctx, a) }
}

pub fn contiguous(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    layout(ctx, a, Layout::is_contiguous)
}

/// `a`, or if it is of another float type than the `acceptable` ones, a cast to the first of them.
pub fn dtype(ctx: &Context, a: TensorRef, acceptable: &[Type]) -> Result<TensorRef> {
    if acceptable.contains(&a.dtype()) { Ok(a) } else { cast(ctx, float(a)?, acceptable[0]) }
}

/// Refuses all but F32, F16 and BF16.
pub fn float(a: TensorRef) -> Result<TensorRef> {
    ensure!(a.dtype().is_float(), "{a} must be f32, f16 or bf16");
    Ok(a)
}

/// Refuses integers and F64, which arithmetic in `f32` would silently round.
pub fn real(a: TensorRef) -> Result<TensorRef> {
    ensure!(is_real(a.dtype()), "{a} must be f32, f16, bf16 or quantized; convert it with ggml_cast");
    Ok(a)
}

pub fn is_real(dtype: Type) -> bool {
    !dtype.is_integer() && dtype != Type::F64
}

/// Refuses two tensors whose shapes differ.
pub fn same_shape(a: TensorRef, b: TensorRef) -> Result<()> {
    ensure!(a.shape() == b.shape(), "{a} and {b} must have the same shape");
    Ok(())
}

/// Refuses all but I32, as for indices and positions.
pub fn indices(a: TensorRef) -> Result<TensorRef> {
    ensure!(a.dtype() == Type::I32, "{a} must be i32");
    Ok(a)
}

/// Builds an op on `stand_in`, the legal form of `a`. Where the two differ, the result is brought back to the type of
/// `a`, and if the call is in place, to its memory.
pub fn on_behalf_of(
    ctx: &Context,
    a: TensorRef,
    stand_in: TensorRef,
    placement: Placement,
    build: impl FnOnce(TensorRef, Placement) -> Result<TensorRef>,
) -> Result<TensorRef> {
    if stand_in == a {
        return build(a, placement);
    }
    let result = build(stand_in, Placement::New)?;
    match placement {
        Placement::InPlace => cpy(ctx, result, a),
        Placement::New => dtype(ctx, result, &[a.dtype()]),
    }
}
