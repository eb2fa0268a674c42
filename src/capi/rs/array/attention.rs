//! Attention, its cache and rotary positions, for lazy arrays.

use std::ffi::c_int;

use super::{ArrayPtr, made};
use crate::capi::boxed::Boxed;
use crate::failure::or_abort;
use crate::lazy::{Attention, Cache, DType, Rope};

/// C: struct ggml_rs_cache *
pub type CachePtr = Boxed<Cache>;

fn settings(mask: ArrayPtr, bias: ArrayPtr, heads: usize, causal: bool, scale: f32) -> Attention {
    let (mask, bias) = (mask.optional().cloned(), bias.optional().cloned());
    Attention { heads, causal, scale: (scale != 0.0).then_some(scale), mask, bias, cache: None }
}

/// `ggml_rs_attention`, on [batch, tokens, width] or on [batch, heads, tokens, width]. A `bias` of booleans hides keys.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_attention(
    q: ArrayPtr,
    k: ArrayPtr,
    v: ArrayPtr,
    mask: ArrayPtr,
    bias: ArrayPtr,
    n_heads: usize,
    causal: bool,
    scale: f32,
) -> ArrayPtr {
    let how = settings(mask, bias, n_heads, causal, scale);
    made(|| q.get()?.attention(k.get()?, v.get()?, &how))
}

/// Rotary position embedding of [batch, tokens, width], whose first token stands at `offset`. The halves of each head are
/// paired, or if `interleaved` neighbours.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rope(
    x: ArrayPtr,
    n_heads: usize,
    base: f32,
    offset: usize,
    interleaved: bool,
) -> ArrayPtr {
    made(|| x.get()?.rope_with(offset, &Rope { interleaved, ..Rope::new(n_heads, base) }))
}

/// `ggml_rs_array_rope` at `positions`: one integer without axes for the first token, or one for each token. Unless `width` is
/// 0, only so many of each head's elements are rotated. `slowdown` is NULL, or divides the angles of all pairs or of each.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rope_at(
    x: ArrayPtr,
    positions: ArrayPtr,
    n_heads: usize,
    base: f32,
    interleaved: bool,
    width: usize,
    slowdown: ArrayPtr,
    magnitude: f32,
) -> ArrayPtr {
    let how = Rope {
        heads: n_heads,
        base,
        interleaved,
        width: (width > 0).then_some(width),
        slowdown: slowdown.optional().cloned(),
        magnitude,
    };
    made(|| x.get()?.rope_with(positions.get()?, &how))
}

/// An empty cache for one layer's keys and values, which it stores in this type. It takes its shape from its first use, and grows.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_cache_new(r#type: c_int) -> CachePtr {
    or_abort(|| Ok(Boxed::new(Cache::new(DType::numbered(r#type)?)?)))
}

/// The tokens of the cache's longest sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_cache_tokens(cache: CachePtr) -> usize {
    or_abort(|| Ok(cache.named("cache")?.tokens()))
}

/// Frees a cache, once no graph uses it. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_cache_free(cache: CachePtr) {
    // SAFETY: the caller gives the object up.
    unsafe { cache.free() }
}

/// `ggml_rs_array_attention` that writes the keys and values into a cache from `position` on, and attends to all up to them.
/// The position is one integer, or one for each sequence. It is computed at once, or in a graph at each run.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_cached_attention(
    q: ArrayPtr,
    k: ArrayPtr,
    v: ArrayPtr,
    mask: ArrayPtr,
    bias: ArrayPtr,
    n_heads: usize,
    causal: bool,
    scale: f32,
    cache: CachePtr,
    position: ArrayPtr,
) -> ArrayPtr {
    let how = settings(mask, bias, n_heads, causal, scale);
    made(|| q.get()?.attention(k.get()?, v.get()?, &how.cache(cache.named("cache")?, position.get()?)))
}
