//! The CPU's row conversions and dot products.

use std::ffi::{c_int, c_void};

use crate::capi::ggml::types::{Bf16, FIRST_REMOVED, Fp16, FromFloatFn, slot};
use crate::capi::rows::{decode, dot, encode, for_each_type_number, numbered};
use crate::dtype::{RawType, Type};
use crate::failure::or_abort;

/// Stores in `*s` the dot product of `n` elements of `x` and of `y`, which has the `vec_dot_type` of the type of `x`.
/// `nrc` must be 1, and the strides `bs`, `bx` and `by` are not used.
///
/// C: ggml_vec_dot_t in ggml-cpu.h
pub type VecDotFn = Option<
    unsafe extern "C-unwind" fn(
        n: c_int,
        s: *mut f32,
        bs: usize,
        x: *const c_void,
        bx: usize,
        y: *const c_void,
        by: usize,
        nrc: c_int,
    ),
>;

/// What the CPU can do with rows of a tensor type.
///
/// C: struct ggml_type_traits_cpu in ggml-cpu.h
#[repr(C)]
pub struct CpuTypeTraits {
    /// Encodes as graphs do. NULL for F64, I8, I16, I64 and the IQ1, IQ2 and IQ3 types.
    pub from_float: FromFloatFn,
    /// NULL for F64, the integers, Q8_1 and Q8_K. Matrix products have faster kernels of their own.
    pub vec_dot: VecDotFn,
    pub vec_dot_type: RawType,
    /// Rows that `vec_dot` takes at once.
    pub nrows: i64,
}

static TRAITS: [CpuTypeTraits; Type::COUNT] = for_each_type_number!(traits);

const fn traits<const NUMBER: i32>() -> CpuTypeTraits {
    unsafe extern "C-unwind" fn from_float<const NUMBER: i32>(x: *const f32, y: *mut c_void, k: i64) {
        // SAFETY: the caller passes rows of the stated length.
        or_abort(|| unsafe { encode(RawType::new(NUMBER).get()?, x, y, k) })
    }
    unsafe extern "C-unwind" fn vec_dot<const NUMBER: i32>(
        n: c_int,
        s: *mut f32,
        _: usize,
        x: *const c_void,
        _: usize,
        y: *const c_void,
        _: usize,
        nrc: c_int,
    ) {
        // SAFETY: the caller passes rows of the stated length.
        or_abort(|| unsafe { dot(RawType::new(NUMBER).get()?, n, s, x, y, nrc) })
    }
    let mut traits = CpuTypeTraits { from_float: None, vec_dot: None, vec_dot_type: RawType::new(0), nrows: 0 };
    let Some(dtype) = numbered(NUMBER) else { return traits };
    // Clients choose their path by which of these are NULL, so the gaps are upstream's.
    use Type::*;
    if !matches!(dtype, F64 | I8 | I16 | I64 | IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S) {
        traits.from_float = Some(from_float::<NUMBER>);
    }
    if let Some(partner) = dtype.dot_partner() {
        (traits.vec_dot_type, traits.nrows) = (RawType::new(partner as i32), 1);
        traits.vec_dot = Some(vec_dot::<NUMBER>);
    } else if matches!(dtype, Q8_1) {
        (traits.vec_dot_type, traits.nrows) = (RawType::new(NUMBER), 1);
    }
    traits
}

/// The CPU's traits of any number below `GGML_TYPE_COUNT`; all zero for a removed type. They live for ever.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_get_type_traits_cpu(r#type: RawType) -> *const CpuTypeTraits {
    &TRAITS[or_abort(|| slot(r#type).map(Some)).unwrap_or(FIRST_REMOVED)]
}

/// Copies `n` floats.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_fp32_to_fp32(x: *const f32, y: *mut f32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::F32, x, y.cast(), n) })
}

/// Truncates `n` floats towards zero, saturating; NaN gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_fp32_to_i32(x: *const f32, y: *mut i32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::I32, x, y.cast(), n) })
}

/// The same as `ggml_fp32_to_fp16_row`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_fp32_to_fp16(x: *const f32, y: *mut Fp16, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::F16, x, y.cast(), n) })
}

/// The same as `ggml_fp16_to_fp32_row`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_fp16_to_fp32(x: *const Fp16, y: *mut f32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::F16, x.cast(), y, n) })
}

/// The same as `ggml_fp32_to_bf16_row`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_fp32_to_bf16(x: *const f32, y: *mut Bf16, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::BF16, x, y.cast(), n) })
}

/// The same as `ggml_bf16_to_fp32_row`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpu_bf16_to_fp32(x: *const Bf16, y: *mut f32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::BF16, x.cast(), y, n) })
}
