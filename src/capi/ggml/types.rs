//! What each tensor type is, and conversions of the 16-bit floats.

use std::ffi::{CStr, c_char, c_void};

use half::{bf16, f16};

use crate::capi::rows::{decode, encode, encode_reference, for_each_type_number, numbered};
use crate::dtype::{RawFileType, RawType, Type};
use crate::error::Result;
use crate::failure::or_abort;

/// The bits of an IEEE 754 half-precision number.
///
/// C: ggml_fp16_t in ggml.h
pub type Fp16 = u16;

/// The top 16 bits of a float.
///
/// C: ggml_bf16_t in ggml.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bf16 {
    pub bits: u16,
}

/// An 8-bit float with four exponent bits and three mantissa bits (OCP E4M3).
///
/// C: ggml_fp8_e4m3_t in ggml.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fp8 {
    pub bits: u8,
}

/// Decodes `k` elements, a whole number of blocks.
///
/// C: ggml_to_float_t in ggml.h
pub type ToFloatFn = Option<unsafe extern "C-unwind" fn(x: *const c_void, y: *mut f32, k: i64)>;

/// Encodes `k` elements, a whole number of blocks.
///
/// C: ggml_from_float_t in ggml.h
pub type FromFloatFn = Option<unsafe extern "C-unwind" fn(x: *const f32, y: *mut c_void, k: i64)>;

/// Describes a tensor type.
///
/// C: struct ggml_type_traits in ggml.h
#[repr(C)]
pub struct TypeTraits {
    pub type_name: *const c_char,
    /// Elements in a block; 0 for the number of a removed type.
    pub blck_size: i64,
    /// Always 0.
    pub blck_size_interleave: i64,
    /// Bytes in a block.
    pub type_size: usize,
    pub is_quantized: bool,
    /// NULL for F32, F64, the integers, Q8_1 and Q8_K.
    pub to_float: ToFloatFn,
    /// NULL for F32, F64, the integers, Q8_K, IQ1_S, IQ1_M, IQ2_XXS and IQ2_XS.
    pub from_float_ref: FromFloatFn,
}

// SAFETY: the name is a constant string.
unsafe impl Sync for TypeTraits {}

static TRAITS: [TypeTraits; Type::COUNT] = for_each_type_number!(traits);

const fn traits<const NUMBER: i32>() -> TypeTraits {
    unsafe extern "C-unwind" fn to_float<const NUMBER: i32>(x: *const c_void, y: *mut f32, k: i64) {
        // SAFETY: the caller passes rows of the stated length.
        or_abort(|| unsafe { decode(RawType::new(NUMBER).get()?, x, y, k) })
    }
    unsafe extern "C-unwind" fn from_float_ref<const NUMBER: i32>(x: *const f32, y: *mut c_void, k: i64) {
        // SAFETY: the caller passes rows of the stated length.
        or_abort(|| unsafe { encode_reference(RawType::new(NUMBER).get()?, x, y, k) })
    }
    let Some(dtype) = numbered(NUMBER) else {
        return TypeTraits {
            type_name: removed_name(NUMBER).as_ptr(),
            blck_size: 0,
            blck_size_interleave: 0,
            type_size: 0,
            is_quantized: false,
            to_float: None,
            from_float_ref: None,
        };
    };
    // Clients choose their path by which of these are NULL, so the gaps are upstream's.
    let converts = !(dtype.is_integer() || matches!(dtype, Type::F32 | Type::F64 | Type::Q8_K));
    let encodes = converts && !dtype.needs_importance() && !matches!(dtype, Type::IQ1_M);
    TypeTraits {
        type_name: dtype.name().as_ptr(),
        blck_size: dtype.block_len() as i64,
        blck_size_interleave: 0,
        type_size: dtype.block_bytes(),
        is_quantized: dtype.is_quantized(),
        to_float: if converts && !matches!(dtype, Type::Q8_1) { Some(to_float::<NUMBER>) } else { None },
        from_float_ref: if encodes { Some(from_float_ref::<NUMBER>) } else { None },
    }
}

const fn removed_name(number: i32) -> &'static CStr {
    match number {
        31 => c"TYPE_Q4_0_4_4 REMOVED, use Q4_0 with runtime repacking",
        32 => c"TYPE_Q4_0_4_8 REMOVED, use Q4_0 with runtime repacking",
        33 => c"TYPE_Q4_0_8_8 REMOVED, use Q4_0 with runtime repacking",
        36 => c"TYPE_IQ4_NL_4_4 REMOVED, use IQ4_NL with runtime repacking",
        37 => c"TYPE_IQ4_NL_4_8 REMOVED, use IQ4_NL with runtime repacking",
        38 => c"TYPE_IQ4_NL_8_8 REMOVED, use IQ4_NL with runtime repacking",
        _ => c"REMOVED",
    }
}

/// A type's traits. A number out of range is a mistake, and in recoverable mode reads as a removed type.
macro_rules! traits_of {
    ($type:expr) => {
        &TRAITS[or_abort(|| slot($type).map(Some)).unwrap_or(FIRST_REMOVED)]
    };
}

/// A type number that is no longer in use.
pub(crate) const FIRST_REMOVED: usize = 4;

/// The place of a type, removed or not, in a table of traits.
pub(crate) fn slot(dtype: RawType) -> Result<usize> {
    let number = dtype.number();
    ensure!((0..Type::COUNT as i32).contains(&number), "{number} is not a valid tensor type");
    Ok(number as usize)
}

/// The traits of any number below `GGML_TYPE_COUNT`, those of removed types included. They live for ever.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_get_type_traits(r#type: RawType) -> *const TypeTraits {
    traits_of!(r#type)
}

/// The type's name, such as "q4_K", or "NONE" for a number that was never a type.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_type_name(r#type: RawType) -> *const c_char {
    slot(r#type).map_or(c"NONE".as_ptr(), |slot| TRAITS[slot].type_name)
}

/// Elements in a block: 1 for a plain number type, 0 for a removed type.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_blck_size(r#type: RawType) -> i64 {
    traits_of!(r#type).blck_size
}

/// Bytes in a block; 0 for a removed type.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_type_size(r#type: RawType) -> usize {
    traits_of!(r#type).type_size
}

/// Whether the type stores its elements in blocks with shared scales.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_is_quantized(r#type: RawType) -> bool {
    traits_of!(r#type).is_quantized
}

/// Bytes that `ne` elements take. A part of a block counts in proportion, rounded down.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_row_size(r#type: RawType, ne: i64) -> usize {
    or_abort(|| r#type.get()?.proportional_bytes(ne))
}

/// The type of the weights in a model of this file type.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_ftype_to_ggml_type(ftype: RawFileType) -> RawType {
    or_abort(|| Ok(Some(ftype.get()?.weight_type()?))).map_or(RawType::new(Type::COUNT as i32), RawType::from)
}

/// Widens a half-precision number, exactly.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_fp16_to_fp32(x: Fp16) -> f32 {
    f16::from_bits(x).to_f32()
}

/// Rounds to the nearest half-precision number, ties to even.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_fp32_to_fp16(x: f32) -> Fp16 {
    f16::from_f32(x).to_bits()
}

/// Widens a bfloat16, exactly.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_bf16_to_fp32(x: Bf16) -> f32 {
    f32::from_bits(u32::from(x.bits) << 16)
}

/// Rounds to the nearest bfloat16, ties to even.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_fp32_to_bf16(x: f32) -> Bf16 {
    Bf16 { bits: bf16::from_f32(x).to_bits() }
}

/// Widens `n` half-precision numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fp16_to_fp32_row(x: *const Fp16, y: *mut f32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::F16, x.cast(), y, n) })
}

/// Converts `n` floats to half precision, rounding to nearest, ties to even.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fp32_to_fp16_row(x: *const f32, y: *mut Fp16, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::F16, x, y.cast(), n) })
}

/// Widens `n` bfloat16 numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_bf16_to_fp32_row(x: *const Bf16, y: *mut f32, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { decode(Type::BF16, x.cast(), y, n) })
}

/// Converts `n` floats to bfloat16, rounding to nearest, ties to even.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fp32_to_bf16_row(x: *const f32, y: *mut Bf16, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::BF16, x, y.cast(), n) })
}

/// The same as `ggml_fp32_to_bf16_row`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fp32_to_bf16_row_ref(x: *const f32, y: *mut Bf16, n: i64) {
    // SAFETY: the caller passes rows of the stated length.
    or_abort(|| unsafe { encode(Type::BF16, x, y.cast(), n) })
}
