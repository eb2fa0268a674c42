//! Each format's quantizers under names of their own, as plugins look them up: `quantize_row_*_ref` is the type's
//! `from_float_ref`, and `quantize_*` is `ggml_quantize_chunk` from the first row.

use std::ffi::{c_int, c_void};

use crate::capi::rows::{encode_reference, quantize};
use crate::dtype::{RawType, Type};
use crate::failure::or_abort;

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_f8_e4m3_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::F8_E4M3, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_iq2_s_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::IQ2_S, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_iq3_s_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::IQ3_S, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_iq3_xxs_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::IQ3_XXS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_iq4_nl_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::IQ4_NL, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_iq4_xs_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::IQ4_XS, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_mxfp4_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::MXFP4, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_nvfp4_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::NVFP4, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q1_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q1_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q2_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q2_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q2_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q2_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q3_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q3_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q4_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q4_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q4_1_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q4_1, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q4_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q4_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q5_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q5_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q5_1_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q5_1, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q5_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q5_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q6_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q6_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q8_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q8_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q8_1_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q8_1, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_q8_K_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::Q8_K, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_tq1_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::TQ1_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_row_tq2_0_ref(x: *const f32, y: *mut c_void, k: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode_reference(Type::TQ2_0, x, y, k) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_f8_e4m3(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::F8_E4M3, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq1_m(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ1_M, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq1_s(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ1_S, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq2_s(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ2_S, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq2_xs(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ2_XS, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq2_xxs(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ2_XXS, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq3_s(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ3_S, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq3_xxs(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ3_XXS, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq4_nl(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ4_NL, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_iq4_xs(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::IQ4_XS, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_mxfp4(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::MXFP4, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_nvfp4(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::NVFP4, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q1_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q1_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q2_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q2_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q2_K(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q2_K, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q3_K(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q3_K, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q4_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q4_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q4_1(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q4_1, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q4_K(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q4_K, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q5_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q5_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q5_1(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q5_1, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q5_K(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q5_K, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q6_K(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q6_K, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_q8_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::Q8_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_tq1_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::TQ1_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn quantize_tq2_0(
    src: *const f32,
    dst: *mut c_void,
    nrows: i64,
    n_per_row: i64,
    imatrix: *const f32,
) -> usize {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { quantize(Type::TQ2_0, src, dst, 0, nrows, n_per_row, imatrix) })
}

/// The search tables are constants, so there is nothing to set up.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn iq2xs_init_impl(_type: RawType) {}

/// The search tables are constants, so there is nothing to free.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn iq2xs_free_impl(_type: RawType) {}

/// The search tables are constants, so there is nothing to set up.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn iq3xs_init_impl(_grid_size: c_int) {}

/// The search tables are constants, so there is nothing to free.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn iq3xs_free_impl(_grid_size: c_int) {}
