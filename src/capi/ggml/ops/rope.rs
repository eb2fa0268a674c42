//! Rotary position embeddings.

use std::ffi::c_int;

use crate::capi::args::{build, modify};
use crate::ops::Placement;
use crate::ops::rope::{self, Rope};
use crate::tensor::{ContextPtr, TensorPtr};

/// # Safety
/// `sections` is null or holds four numbers.
unsafe fn read_sections(sections: *mut c_int) -> [i32; 4] {
    // SAFETY: the caller's promise.
    unsafe { sections.cast::<[i32; 4]>().as_ref() }.copied().unwrap_or_default()
}

/// Rotates pairs among the first `n_dims` elements of each row of `a`, which is `[head size, heads, tokens, batch]`.
///
/// `b` is an I32 vector with each token's position, and pair `i` turns by `position * 10000^(-2 i / n_dims)`. In `mode`
/// `GGML_ROPE_TYPE_NORMAL` neighbours form a pair; in `GGML_ROPE_TYPE_NEOX`, elements `i` and `i + n_dims / 2`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    n_dims: c_int,
    mode: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, None, Rope::plain(n_dims, mode), Placement::New))
}

/// `ggml_rope` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    n_dims: c_int,
    mode: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, None, Rope::plain(n_dims, mode), Placement::InPlace))
}

/// `ggml_rope` with any `freq_base`, and with scaling for long contexts.
///
/// The angle of pair `i` is divided by `c[i]`, unless `c` is NULL, and multiplied by `freq_scale`; rotated elements are
/// multiplied by `attn_factor`. An `ext_factor` other than 0 turns on YaRN, which spares from `freq_scale` the pairs that
/// make more than `beta_fast` turns in `n_ctx_orig` positions, and in part those that make more than `beta_slow`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_ext(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    let sections = [0; 4];
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, c.optional()?, settings, Placement::New))
}

/// `ggml_rope_ext` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_ext_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    let sections = [0; 4];
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, c.optional()?, settings, Placement::InPlace))
}

/// `ggml_rope_ext` that rotates the other way, turning the gradient `a` of its result into that of its source.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_ext_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    let sections = [0; 4];
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope_back(ctx, a, b, c.optional()?, settings))
}

/// `ggml_rope_ext` with four positions for each token: `b` holds all the first positions, then all the second, and so on.
///
/// `sections` holds four numbers: how many pairs follow each position. Pairs are formed as in `GGML_ROPE_TYPE_NEOX`.
/// `GGML_ROPE_TYPE_MROPE` lays the sections end to end, and `GGML_ROPE_TYPE_IMROPE` deals pairs to the first three in turn.
/// `GGML_ROPE_TYPE_VISION` needs an `n_dims` of half a row, rotates the whole row, and starts the frequencies anew in each
/// section.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_multi(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    sections: *mut c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    // SAFETY: the caller passes four sections, or none.
    let sections = unsafe { read_sections(sections) };
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, c.optional()?, settings, Placement::New))
}

/// `ggml_rope_multi` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_multi_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    sections: *mut c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    // SAFETY: the caller passes four sections, or none.
    let sections = unsafe { read_sections(sections) };
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope(ctx, a, b, c.optional()?, settings, Placement::InPlace))
}

/// `ggml_rope_multi` that rotates the other way, turning the gradient `a` of its result into that of its source.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_multi_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    n_dims: c_int,
    sections: *mut c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f32,
    freq_scale: f32,
    ext_factor: f32,
    attn_factor: f32,
    beta_fast: f32,
    beta_slow: f32,
) -> TensorPtr {
    // SAFETY: the caller passes four sections, or none.
    let sections = unsafe { read_sections(sections) };
    #[rustfmt::skip]
    let settings = Rope {
        n_dims, mode, sections, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow,
    };
    build(ctx, [a, b], |ctx, [a, b]| rope::rope_back(ctx, a, b, c.optional()?, settings))
}

/// Makes the rope node `a` rotate the `n_dims` elements from the even offset `n_offs` of each row, and returns it.
/// A vision rope takes no offset.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_set_offset(a: TensorPtr, n_offs: c_int) -> TensorPtr {
    modify(a, |a| rope::set_offset(a, n_offs))
}

/// Chooses whether the rope node `a` widens the range that YaRN blends over to whole pairs, as it does by default.
/// Returns `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rope_set_truncate(a: TensorPtr, truncate: bool) -> TensorPtr {
    modify(a, |a| rope::set_truncate(a, truncate))
}
