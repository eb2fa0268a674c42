//! Each format's decoder under a name of its own, as plugins and `gguf-py` look them up.
//! `k` counts elements and must be a whole number of blocks.

use std::ffi::c_void;

use crate::capi::rows::decode;
use crate::dtype::Type;
use crate::failure::or_abort;

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_f8_e4m3(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::F8_E4M3, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq1_m(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ1_M, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq1_s(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ1_S, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq2_s(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ2_S, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq2_xs(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ2_XS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq2_xxs(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ2_XXS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq3_s(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ3_S, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq3_xxs(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ3_XXS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq4_nl(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ4_NL, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_iq4_xs(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::IQ4_XS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_mxfp4(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::MXFP4, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_nvfp4(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::NVFP4, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q1_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q1_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q2_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q2_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q2_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q2_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q3_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q3_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q4_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q4_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q4_1(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q4_1, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q4_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q4_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q5_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q5_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q5_1(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q5_1, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q5_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q5_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q6_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q6_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q8_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q8_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_q8_K(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::Q8_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_tq1_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::TQ1_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn dequantize_row_tq2_0(x: *const c_void, y: *mut f32, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::TQ2_0, x, y, k) })
}
