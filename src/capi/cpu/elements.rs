//! Reading and writing single elements of tensors.

use std::ffi::c_int;

use crate::backend::{fill_elements, read_element, write_element};
use crate::capi::args::{build, modify};
use crate::dtype::Type;
use crate::error::Result;
use crate::failure::or_abort;
use crate::tensor::Number::{self, Float, Int};
use crate::tensor::{ConstTensorPtr, Context, ContextPtr, TensorPtr, TensorRef};

fn scalar(ctx: &Context, dtype: Type, value: Number) -> Result<TensorRef> {
    ensure!(!ctx.no_alloc(), "the context is no_alloc, so its tensors cannot hold a value");
    let tensor = ctx.new_tensor(dtype, [1; 4])?;
    tensor.fill(value).map(|()| tensor)
}

fn get_flat(tensor: TensorRef, i: c_int) -> Result<Number> {
    read_element(tensor, tensor.unravel(i.into())?)
}

/// Makes an I32 scalar that holds `value`. The context must allocate data.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_i32(ctx: ContextPtr, value: i32) -> TensorPtr {
    build(ctx, [], |ctx, []| scalar(ctx, Type::I32, Int(value.into())))
}

/// Makes an F32 scalar that holds `value`. The context must allocate data.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_f32(ctx: ContextPtr, value: f32) -> TensorPtr {
    build(ctx, [], |ctx, []| scalar(ctx, Type::F32, Float(value.into())))
}

/// Sets every element to `value` at once, and returns the tensor. Any strides and any type without blocks will do.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_i32(tensor: TensorPtr, value: i32) -> TensorPtr {
    modify(tensor, |t| fill_elements(t, Int(value.into())))
}

/// `ggml_set_i32` for a float. An integer tensor gets it truncated towards zero.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_f32(tensor: TensorPtr, value: f32) -> TensorPtr {
    modify(tensor, |t| fill_elements(t, Float(value.into())))
}

/// Element `i`, counted with dimension 0 the fastest, truncated towards zero. Any strides and any type will do.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_i32_1d(tensor: ConstTensorPtr, i: c_int) -> i32 {
    or_abort(|| Ok(get_flat(tensor.readable()?, i)?.to_i32()))
}

/// Sets element `i`, counted with dimension 0 the fastest. The type must not be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_i32_1d(tensor: ConstTensorPtr, i: c_int, value: i32) {
    modify(tensor, |t| write_element(t, t.unravel(i.into())?, Int(value.into())));
}

/// The element at these coordinates, truncated towards zero.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_i32_nd(
    tensor: ConstTensorPtr,
    i0: c_int,
    i1: c_int,
    i2: c_int,
    i3: c_int,
) -> i32 {
    or_abort(|| Ok(read_element(tensor.readable()?, [i0, i1, i2, i3].map(i64::from))?.to_i32()))
}

/// Sets the element at these coordinates. The type must not be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_i32_nd(
    tensor: ConstTensorPtr,
    i0: c_int,
    i1: c_int,
    i2: c_int,
    i3: c_int,
    value: i32,
) {
    modify(tensor, |t| write_element(t, [i0, i1, i2, i3].map(i64::from), Int(value.into())));
}

/// Element `i`, counted with dimension 0 the fastest. Any strides and any type will do.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_f32_1d(tensor: ConstTensorPtr, i: c_int) -> f32 {
    or_abort(|| Ok(get_flat(tensor.readable()?, i)?.to_f32()))
}

/// Sets element `i`, counted with dimension 0 the fastest. The type must not be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_f32_1d(tensor: ConstTensorPtr, i: c_int, value: f32) {
    modify(tensor, |t| write_element(t, t.unravel(i.into())?, Float(value.into())));
}

/// The element at these coordinates. As in the other `_nd` functions, a coordinate may lie outside its axis if the
/// address is inside the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_f32_nd(
    tensor: ConstTensorPtr,
    i0: c_int,
    i1: c_int,
    i2: c_int,
    i3: c_int,
) -> f32 {
    or_abort(|| Ok(read_element(tensor.readable()?, [i0, i1, i2, i3].map(i64::from))?.to_f32()))
}

/// Sets the element at these coordinates. The type must not be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_f32_nd(
    tensor: ConstTensorPtr,
    i0: c_int,
    i1: c_int,
    i2: c_int,
    i3: c_int,
    value: f32,
) {
    modify(tensor, |t| write_element(t, [i0, i1, i2, i3].map(i64::from), Float(value.into())));
}
