//! The tensors of a GGUF context.

use std::ffi::{c_char, c_void};

use super::{id_or_minus_one, present};
use crate::capi::args::string;
use crate::dtype::RawType;
use crate::failure::or_abort;
use crate::gguf::{Gguf, TensorInfo};
use crate::tensor::ConstTensorPtr;

/// The number of tensors. Their ids run from 0, in the order of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_n_tensors(ctx: Option<&Gguf>) -> i64 {
    or_abort(|| Ok(present(ctx)?.tensors.all().len() as i64))
}

/// The id of the tensor with this name, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_find_tensor(ctx: Option<&Gguf>, name: *const c_char) -> i64 {
    // SAFETY: the name is a string.
    id_or_minus_one(or_abort(|| Ok(present(ctx)?.tensors.find(unsafe { string(name, "name")? }.to_bytes()))))
}

/// Where a tensor's data starts, counted from `gguf_get_data_offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_tensor_offset(ctx: Option<&Gguf>, tensor_id: i64) -> usize {
    or_abort(|| present(ctx)?.tensor_offset(tensor_id))
}

/// A tensor's name. The pointer is valid until a tensor is added.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_tensor_name(ctx: Option<&Gguf>, tensor_id: i64) -> *const c_char {
    or_abort(|| Ok(present(ctx)?.tensors.get(tensor_id)?.name())).as_ptr()
}

/// A tensor's four lengths. The pointer is valid until a tensor is added.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_tensor_ne(ctx: Option<&Gguf>, tensor_id: i64) -> *const i64 {
    or_abort(|| Ok(Some(present(ctx)?.tensors.get(tensor_id)?.ne()))).unwrap_or(&[0; 4]).as_ptr()
}

/// A tensor's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_tensor_type(ctx: Option<&Gguf>, tensor_id: i64) -> RawType {
    RawType::new(or_abort(|| Ok(present(ctx)?.tensors.get(tensor_id)?.layout().dtype as i32)))
}

/// Bytes of a tensor's data in the file, without padding.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_tensor_size(ctx: Option<&Gguf>, tensor_id: i64) -> usize {
    or_abort(|| Ok(present(ctx)?.tensors.get(tensor_id)?.size()))
}

/// Appends a tensor, whose name must be new here. It may have any strides and lie in any buffer. Its data is not copied,
/// so it must stay in place until the file is written.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_add_tensor(ctx: Option<&mut Gguf>, tensor: ConstTensorPtr) {
    or_abort(|| present(ctx)?.tensors.push(TensorInfo::of(tensor.get()?)?))
}

/// Changes the type that the file states for a tensor, and so the offsets of later ones. No data is converted: supply
/// it with `gguf_set_tensor_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_tensor_type(ctx: Option<&mut Gguf>, name: *const c_char, r#type: RawType) {
    or_abort(|| {
        let tensors = &mut present(ctx)?.tensors;
        // SAFETY: the name is a string.
        tensors.set_type(tensors.id_of(unsafe { string(name, "name")? }.to_bytes())?, r#type.get()?)
    })
}

/// Has a tensor's data taken from the `gguf_get_tensor_size` bytes of host memory at `data` when the file is written.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_set_tensor_data(ctx: Option<&mut Gguf>, name: *const c_char, data: *const c_void) {
    // SAFETY: the name is a string, and the caller keeps the data alive.
    or_abort(|| unsafe {
        let gguf = present(ctx)?;
        gguf.set_tensor_data(gguf.tensors.id_of(string(name, "name")?.to_bytes())?, data.cast());
        Ok(())
    })
}
