//! Contexts, and the leaves that are made in them.

use std::ffi::{c_char, c_int, c_void};

use crate::capi::args::{array, build, string};
use crate::dtype::RawType;
use crate::error::Result;
use crate::failure::or_abort;
use crate::log::{self, Level};
use crate::tensor::{
    ConstContextPtr, ConstTensorPtr, Context, ContextPtr, Object, ObjectType, TensorPtr, TensorRef, shape_from,
};

/// How `ggml_init` makes a context.
///
/// C: struct ggml_init_params in ggml.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InitParams {
    /// Bytes for tensors, their data and graphs.
    pub mem_size: usize,
    /// The caller's own memory, aligned to `GGML_MEM_ALIGN`; NULL lets the context allocate it.
    pub mem_buffer: *mut c_void,
    /// Make tensors without data, for a backend buffer to hold later.
    pub no_alloc: bool,
}

/// Makes a context: an arena of fixed size for tensors and graphs. One thread at a time may make objects in it.
#[unsafe(export_name = env!("GGML_RS_INIT_SYMBOL"))]
pub unsafe extern "C-unwind" fn ggml_init(params: InitParams) -> ContextPtr {
    or_abort(|| {
        let context = match params.mem_buffer.is_null() {
            true => Context::new(params.mem_size, params.no_alloc),
            // SAFETY: the caller lends this memory until `ggml_free`.
            false => unsafe { Context::in_memory(params.mem_buffer.cast(), params.mem_size, params.no_alloc) },
        };
        context.map(ContextPtr::new)
    })
}

/// Forgets every tensor and graph of the context, so that its memory can be used again. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reset(ctx: ContextPtr) {
    ctx.optional().into_iter().for_each(Context::reset);
}

/// Frees the context with all its tensors and graphs, but no backend buffer. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_free(ctx: ContextPtr) {
    // SAFETY: the caller gives the context up.
    unsafe { ctx.free() }
}

/// Bytes that the context's objects take.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_used_mem(ctx: ConstContextPtr) -> usize {
    or_abort(|| Ok(ctx.get()?.used()))
}

/// Whether new tensors are made without data.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_no_alloc(ctx: ContextPtr) -> bool {
    or_abort(|| Ok(ctx.get()?.no_alloc()))
}

/// Chooses whether tensors made from now on lack data.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_no_alloc(ctx: ContextPtr, no_alloc: bool) {
    or_abort(|| ctx.get().map(|ctx| ctx.set_no_alloc(no_alloc)))
}

/// The start of the context's memory; for a growing context, of its latest piece.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_mem_buffer(ctx: ConstContextPtr) -> *mut c_void {
    or_abort(|| Ok(ctx.get()?.memory().cast()))
}

/// Bytes in the context's memory, used or not.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_mem_size(ctx: ConstContextPtr) -> usize {
    or_abort(|| Ok(ctx.get()?.size()))
}

/// The greatest `ggml_nbytes` among the context's tensors, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_max_tensor_size(ctx: ConstContextPtr) -> usize {
    or_abort(|| Ok(ctx.get()?.tensors().map(TensorRef::nbytes).max().unwrap_or(0)))
}

/// Bytes that a tensor takes from its context, apart from its data.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_tensor_overhead() -> usize {
    Context::TENSOR_OVERHEAD
}

/// Logs the kind, size and place of one object of a context.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_print_object(obj: *const Object) {
    // SAFETY: the pointer is null or an object's header.
    let object = unsafe { obj.as_ref() }.copied();
    or_abort(|| object.map(|object| log::line(Level::Info, object)).ok_or_else(|| error!("the object is NULL")))
}

/// Logs the kind, size and place of each object in the context.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_print_objects(ctx: ConstContextPtr) {
    or_abort(|| ctx.get().map(|ctx| ctx.objects().for_each(|object| log::line(Level::Info, object))))
}

fn leaf(ctx: &Context, dtype: RawType, lengths: &[i64]) -> Result<TensorRef> {
    ctx.new_tensor(dtype.get()?, shape_from(lengths)?)
}

/// Makes a contiguous tensor whose 1 to 4 lengths are `ne`, the fastest first. A length may be 0, and `ne[0]` must be a
/// multiple of the type's block size. The data is not initialised.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_tensor(
    ctx: ContextPtr,
    r#type: RawType,
    n_dims: c_int,
    ne: *const i64,
) -> TensorPtr {
    // SAFETY: `ne` holds `n_dims` lengths.
    build(ctx, [], |ctx, []| leaf(ctx, r#type, unsafe { array(ne, n_dims, "shape")? }))
}

/// `ggml_new_tensor` with one dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_tensor_1d(ctx: ContextPtr, r#type: RawType, ne0: i64) -> TensorPtr {
    build(ctx, [], |ctx, []| leaf(ctx, r#type, &[ne0]))
}

/// `ggml_new_tensor` with `ne1` rows of `ne0` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_tensor_2d(ctx: ContextPtr, r#type: RawType, ne0: i64, ne1: i64) -> TensorPtr {
    build(ctx, [], |ctx, []| leaf(ctx, r#type, &[ne0, ne1]))
}

/// `ggml_new_tensor` with three dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_tensor_3d(
    ctx: ContextPtr,
    r#type: RawType,
    ne0: i64,
    ne1: i64,
    ne2: i64,
) -> TensorPtr {
    build(ctx, [], |ctx, []| leaf(ctx, r#type, &[ne0, ne1, ne2]))
}

/// `ggml_new_tensor` with four dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_tensor_4d(
    ctx: ContextPtr,
    r#type: RawType,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
) -> TensorPtr {
    build(ctx, [], |ctx, []| leaf(ctx, r#type, &[ne0, ne1, ne2, ne3]))
}

/// Takes `nbytes` uninitialised bytes from the context, aligned to `GGML_MEM_ALIGN`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_new_buffer(ctx: ContextPtr, nbytes: usize) -> *mut c_void {
    or_abort(|| Ok(ctx.get()?.allocate(ObjectType::WorkBuffer, nbytes)?.as_ptr().cast()))
}

/// Makes a contiguous tensor with the type and shape of `src`. No data is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dup_tensor(ctx: ContextPtr, src: ConstTensorPtr) -> TensorPtr {
    build(ctx, [src], |ctx, [src]| ctx.new_tensor(src.dtype(), src.shape()))
}

/// Makes a leaf that shares the layout and memory of `src`. It does not depend on `src` in a graph.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_view_tensor(ctx: ContextPtr, src: TensorPtr) -> TensorPtr {
    build(ctx, [src], |ctx, [src]| ctx.view_of(src))
}

/// The oldest tensor of the context, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_first_tensor(ctx: ConstContextPtr) -> TensorPtr {
    or_abort(|| Ok(ctx.get()?.tensors().next())).into()
}

/// The tensor that was made in `ctx` after `tensor`, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_next_tensor(ctx: ConstContextPtr, tensor: TensorPtr) -> TensorPtr {
    // SAFETY: the caller passes a tensor of this context.
    or_abort(|| Ok(unsafe { ctx.get()?.tensor_after(tensor.get()?) })).into()
}

/// The oldest tensor of the context that has this name, or NULL. The search is linear.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_tensor(ctx: ContextPtr, name: *const c_char) -> TensorPtr {
    or_abort(|| {
        // SAFETY: the name is a string.
        let name = unsafe { string(name, "name")? }.to_bytes();
        Ok(ctx.get()?.tensors().find(|tensor| tensor.is_named(name)))
    })
    .into()
}
