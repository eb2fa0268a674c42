"""Attention, its cache, and rotary positions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _types
from ._library import Error, Handle, quick, slow, this_thread
from ._tensor import Tensor, as_tensor, handle_of, wrap


class Cache:
    """One layer's keys and values, which `attention` updates in place. It grows as it is filled.

    `dtype` is what they are stored as: "f32", "f16", "bf16", or a quantized type such as "q8_0".
    """

    __module__ = "ggml_rs.nn"
    __slots__ = ("_handle",)

    def __init__(self, dtype: Any = "f16") -> None:
        self._handle = Handle("cache", quick.cache_new(_types.type_number(dtype)))

    @property
    def tokens(self) -> int:
        """How many its longest sequence has."""
        if this_thread.is_tracing:
            raise Error(
                "a compiled function would see only the first count of a cache's tokens; pass it in as a tensor"
            )
        return int(slow.cache_tokens(self._handle))

    def __reduce__(self) -> Any:
        raise Error("a cache cannot be copied or pickled; to go back to an earlier token, pass its `position` again")

    def __repr__(self) -> str:
        return f"Cache({slow.cache_tokens(self._handle)} tokens)"


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    heads: int | None = None,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    cache: Cache | None = None,
    position: ArrayLike | None = None,
) -> Tensor:
    """Attention over [batch, tokens, width] with `heads` side by side in the width, or over [batch, heads, tokens, width].

    `k` and `v` may have fewer heads. `scale` is 1 / sqrt(the width of a head) unless it is given.
    `mask` is the tokenizer's: [batch, keys], 1 at tokens and 0 at padding. `bias` is PyTorch's `attn_mask`, broadcast to
    [batch, heads, queries, keys]: floats are added to the scores, and booleans hide the keys at which they are False.
    With `causal`, no query sees a later key, and the last query stands at the last key.

    With a `cache`, `k` and `v` are written into it from `position` on, and the queries attend to all that it holds up to
    them. The position is one integer, or one for each sequence. No gradient flows through a cache.
    """
    q = as_tensor(q)
    if scale == 0:
        raise Error("the scale of attention cannot be 0")
    if heads is None and q.ndim != 4:
        raise Error(f"attention over the shape {q.shape} needs `heads`")
    if (cache is None) != (position is None) or not isinstance(cache, (Cache, type(None))):
        raise Error("`cache` is an nn.Cache, and goes with the `position` of the first new token")
    arguments = *map(handle_of, (q, k, v, mask, bias)), q.shape[1] if heads is None else heads, causal, scale or 0.0
    if cache is None:
        return wrap(slow.array_attention(*arguments))
    return wrap(slow.array_cached_attention(*arguments, cache._handle, handle_of(position)))


def _scaled(scaling: Mapping[str, Any], base: float, width: int) -> tuple[Any, float]:
    """What divides each pair's angle, and what multiplies the elements, for `rope_scaling` of a Hugging Face config."""
    kind = scaling.get("rope_type", scaling.get("type"))
    if kind not in ("default", "linear", "llama3", "yarn"):
        raise Error(f"there is no scaling of the type {kind!r}; pass what divides each pair's angle instead")
    if kind in ("default", "linear"):
        return scaling["factor"] if kind == "linear" else None, 1.0
    factor, context, pairs = scaling["factor"], scaling["original_max_position_embeddings"], np.arange(width // 2)
    if kind == "llama3":
        turns = context * base ** (-2 * pairs / width) / (2 * math.pi)
        kept = (turns - scaling["low_freq_factor"]) / (scaling["high_freq_factor"] - scaling["low_freq_factor"])
        magnitude = 1.0
    else:
        low, high = (
            width * math.log(context / (turns * 2 * math.pi)) / (2 * math.log(base))
            for turns in (scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1)
        )
        low, high = (math.floor(low), math.ceil(high)) if scaling.get("truncate", True) else (low, high)
        kept = 1 - (pairs - max(low, 0)) / max(min(high, width - 1) - max(low, 0), 1e-3)
        above, below = scaling.get("mscale"), scaling.get("mscale_all_dim")
        above, below = (above, below) if above and below else (1, 0)
        growth = 0.1 * math.log(max(factor, 1))
        magnitude = scaling.get("attention_factor") or (1 + above * growth) / (1 + below * growth)
    return 1 / (kept.clip(0, 1) + (1 - kept.clip(0, 1)) / factor), magnitude


def rope(
    x: ArrayLike,
    *,
    heads: int,
    base: float = 10000.0,
    offset: ArrayLike = 0,
    positions: ArrayLike | None = None,
    interleaved: bool = False,
    width: int | None = None,
    scaling: Mapping[str, Any] | ArrayLike | None = None,
) -> Tensor:
    """Rotary position embedding of [batch, tokens, width]. For [batch, heads, tokens, width], pass `heads=1`.

    The first token stands at `offset`, which may be a tensor with one integer, or one for each sequence. `positions` gives
    each token its own instead. The halves of each head are paired, as in Hugging Face's models, or if `interleaved`
    neighbours. With a `width`, only so many of each head's first elements are rotated.

    `scaling` is the `rope_scaling` of a Hugging Face config, or what divides the angles: a number, or one for each pair.
    """
    x, start, magnitude = as_tensor(x), as_tensor(offset if positions is None else positions), 1.0
    if width == 0 or (positions is not None and not (isinstance(offset, int) and offset == 0)):
        raise Error("rope takes either `positions` or an `offset`, and a `width` of at least 2")
    if positions is None and start.ndim:
        start = start.reshape(-1, *[1] * (x.ndim - 2)) + np.arange(x.shape[x._axis(-2)])
    elif positions is not None:
        start = start[:, None] if (start.ndim, x.ndim) == (2, 4) else start.reshape(start.shape or 1)
    if isinstance(scaling, Mapping):
        try:
            scaling, magnitude = _scaled(scaling, base, width or x.shape[x._axis(-1)] // max(heads, 1))
        except KeyError as error:
            raise Error(f"the scaling lacks {error}") from None
    slowdown = handle_of(scaling)
    return wrap(
        quick.array_rope_at(x._handle, start._handle, heads, base, interleaved, width or 0, slowdown, magnitude)
    )
