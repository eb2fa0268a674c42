//! Ops that call the client, or only wait.

use std::ffi::{c_int, c_void};

use crate::capi::args::{array, build};
use crate::dtype::RawType;
use crate::error::Result;
use crate::kernel::callback::{Callback, Custom1Op, Custom2Op, Custom3Op, CustomOp};
use crate::ops::{Placement, custom};
use crate::tensor::{ContextPtr, TensorPtr, TensorRef, shape_from};

/// A tensor like `a` that `fun` computes. It is called once on each of `n_tasks` threads at the same time, or on as
/// many as the graph has if that is fewer or `n_tasks` is `GGML_N_TASKS_MAX`. It must follow the strides of its
/// tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom1(
    ctx: ContextPtr,
    a: TensorPtr,
    fun: Custom1Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::New))
}

/// `ggml_map_custom1` whose result is a view of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom1_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    fun: Custom1Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::InPlace))
}

/// `ggml_map_custom1` with two operands.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom2(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    fun: Custom2Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a, b], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::New))
}

/// `ggml_map_custom2` whose result is a view of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom2_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    fun: Custom2Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a, b], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::InPlace))
}

/// `ggml_map_custom1` with three operands.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom3(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    fun: Custom3Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a, b, c], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::New))
}

/// `ggml_map_custom3` whose result is a view of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_map_custom3_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    fun: Custom3Op,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    build(ctx, [a, b, c], |ctx, operands| custom::map_custom(ctx, operands, callback?, Placement::InPlace))
}

/// A tensor of any type and shape that `fun` computes from up to 9 `args`, which it finds in `dst->src`. It is called
/// as for `ggml_map_custom1`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_custom_4d(
    ctx: ContextPtr,
    r#type: RawType,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
    args: *mut TensorPtr,
    n_args: c_int,
    fun: CustomOp,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    // SAFETY: the array holds `n_args` pointers.
    let arguments = unsafe { arguments(args, n_args) };
    build(ctx, [], |ctx, []| {
        custom::custom(ctx, r#type.get()?, shape_from(&[ne0, ne1, ne2, ne3])?, &arguments?, callback?)
    })
}

/// `ggml_custom_4d` whose result is a view of `a`. `dst->src` holds `a` and then up to 8 `args`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_custom_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    args: *mut TensorPtr,
    n_args: c_int,
    fun: CustomOp,
    n_tasks: c_int,
    userdata: *mut c_void,
) -> TensorPtr {
    // SAFETY: the caller supplies a function of this type, and data that suits it.
    let callback = unsafe { Callback::new(fun.map(|fun| fun as *const ()), n_tasks, userdata) };
    // SAFETY: the array holds `n_args` pointers.
    let arguments = unsafe { arguments(args, n_args) };
    build(ctx, [a], |ctx, [a]| custom::custom_inplace(ctx, a, &arguments?, callback?))
}

/// A view of `a` that takes `us` microseconds to compute, for testing schedulers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sleep(ctx: ContextPtr, a: TensorPtr, us: i32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| custom::sleep(ctx, a, us))
}

/// # Safety
/// `args` holds `n_args` pointers.
unsafe fn arguments(args: *mut TensorPtr, n_args: c_int) -> Result<Vec<Option<TensorRef>>> {
    // SAFETY: the caller's promise.
    unsafe { array(args, n_args, "array of arguments") }?.iter().map(|argument| argument.optional()).collect()
}
