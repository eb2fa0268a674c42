//! Quantizing a model's weights, and checking stored ones.

use std::ffi::c_void;

use crate::capi::rows::{input, quantize};
use crate::dtype::{RawType, Type};
use crate::failure::{or_abort, or_log};

/// Never needed: the quantizers' tables are constants.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_quantize_init(_type: RawType) {}

/// Never needed: the quantizers allocate nothing.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_quantize_free() {}

/// Whether `ggml_quantize_chunk` refuses this type without an importance matrix: IQ1_S, IQ2_XXS and IQ2_XS.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_quantize_requires_imatrix(r#type: RawType) -> bool {
    r#type.get().is_ok_and(Type::needs_importance)
}

/// Quantizes `nrows` rows of `n_per_row` floats, from element `start` of `src` on, into the same rows of `dst`, and
/// returns the bytes written. `start` must be a multiple of `n_per_row`, and that of the type's block size.
/// `imatrix` is NULL or holds the importance of each of the `n_per_row` columns.
/// Several threads may quantize different rows at once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_quantize_chunk(
    r#type: RawType,
    src: *const f32,
    dst: *mut c_void,
    start: i64,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(r#type.get()?, src, dst, start, nrows, n_per_row, imatrix) })
}

/// Whether `nbytes` of `data` are whole blocks of the type with no infinity or NaN. If not, the log says where.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_validate_row_data(r#type: RawType, data: *const c_void, nbytes: usize) -> bool {
    // SAFETY: the caller passes `nbytes` bytes.
    or_log(|| r#type.get()?.validate(unsafe { input(data.cast(), nbytes) }?).map(|()| true))
}
