"""The layers of neural networks, with PyTorch's shapes.

A layer's `weights` are its part of a model, or any mapping, in which it finds "weight" and, if there is one, "bias". A
tensor alone serves as the weight.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from ctypes import c_size_t
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from . import _prototypes as c
from ._functions import unary
from ._library import Error, Handle, counted, quick, slow
from ._tensor import Tensor, as_tensor, integers, wrap

if TYPE_CHECKING:
    Layer = Mapping[str, Any] | ArrayLike
    Pair = int | Sequence[int]

__all__ = [
    "attention", "avg_pool2d", "batch_norm", "conv1d", "conv2d", "cross_entropy", "dropout", "embedding", "gelu",
    "gelu_tanh", "group_norm", "layer_norm", "linear", "log_softmax", "max_pool2d", "relu", "rms_norm", "rope", "sigmoid",
    "silu", "softmax", "softplus",
]  # fmt: skip

relu = unary("relu", "maximum(x, 0)")
silu = unary("silu", "x * sigmoid(x)")
sigmoid = unary("sigmoid", "1 / (1 + exp(-x))")
softplus = unary("softplus", "log(1 + exp(x))")
gelu = unary("gelu", "The exact GELU, which is PyTorch's default.")
gelu_tanh = unary("gelu_tanh", "GELU approximated by tanh, as GPT-2 has it.")


def _handle(values: ArrayLike | None) -> Handle | None:
    return None if values is None else as_tensor(values)._handle


def _needed(weights: Mapping[str, Any], name: str) -> Handle | None:
    try:
        return _handle(weights[name])
    except KeyError:
        raise Error(f"the layer has no {name!r} among {list(weights)}") from None


def _weight_and_bias(weights: Layer | None) -> tuple[Handle | None, Handle | None]:
    if isinstance(weights, Mapping):
        return _needed(weights, "weight"), _handle(weights.get("bias"))
    return _handle(weights), None


def _pair(value: Pair) -> Any:
    numbers = list(integers([value]))
    pair = counted(c_size_t, numbers * 2 if len(numbers) == 1 else numbers)[1]
    if len(pair) != 2:
        raise Error(f"expected one number or two, not {value!r}")
    return pair


def _window(stride: Pair, padding: Pair, dilation: Pair = 1) -> Any:
    return c.ggml_rs_window(_pair(stride), _pair(padding), _pair(dilation))


def softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)). Where all are minus infinity, it gives zeros."""
    return wrap(quick.array_softmax(_handle(x), axis, False))


def log_softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    return wrap(quick.array_softmax(_handle(x), axis, True))


def linear(x: ArrayLike, weights: Layer) -> Tensor:
    """x @ weight.T + bias, with a weight of [outputs, inputs]."""
    return wrap(quick.array_linear(_handle(x), *_weight_and_bias(weights)))


def embedding(ids: ArrayLike, weights: Layer) -> Tensor:
    """The rows of a weight of [count, width] that the integers `ids` name."""
    return wrap(slow.array_embedding(_handle(ids), _weight_and_bias(weights)[0]))


def layer_norm(x: ArrayLike, weights: Layer | None = None, eps: float = 1e-5) -> Tensor:
    """Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it."""
    return wrap(quick.array_layer_norm(_handle(x), *_weight_and_bias(weights), eps))


def rms_norm(x: ArrayLike, weights: Layer | None = None, eps: float = 1e-6) -> Tensor:
    """Brings the last axis to a mean square of 1, then scales it."""
    return wrap(quick.array_rms_norm(_handle(x), *_weight_and_bias(weights), eps))


def group_norm(x: ArrayLike, weights: Layer | None = None, *, groups: int, eps: float = 1e-5) -> Tensor:
    """Normalizes each group of the channels, which are axis 1, then scales and shifts each channel."""
    return wrap(quick.array_group_norm(_handle(x), *_weight_and_bias(weights), groups, eps))


def batch_norm(x: ArrayLike, weights: Mapping[str, Any], eps: float = 1e-5) -> Tensor:
    """Normalizes the channels, which are axis 1, by "running_mean" and "running_var", as in PyTorch's eval mode."""
    vectors = (_needed(weights, name) for name in ("weight", "bias", "running_mean", "running_var"))
    return wrap(quick.array_batch_norm(_handle(x), *vectors, eps))


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    heads: int,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attention over [batch, tokens, width], with the heads side by side in the width. `k` and `v` may have fewer heads.

    `mask` is [batch, keys], 1 at tokens and 0 at padding. `bias` is broadcast to [batch, heads, queries, keys] and added to
    the scores, as PyTorch's additive masks are.
    With `causal`, no query sees a later key, and the last query stands at the last key, as it does with a cache.
    `scale` is 1 / sqrt(the width of a head) unless it is given.
    """
    if scale == 0:
        raise Error("the scale of attention cannot be 0")
    return wrap(slow.array_attention(*map(_handle, (q, k, v, mask, bias)), heads, causal, scale or 0.0))


def rope(x: ArrayLike, *, heads: int, base: float = 10000.0, offset: int = 0, interleaved: bool = False) -> Tensor:
    """Rotary position embedding of [batch, tokens, width], whose first token stands at `offset`.

    The halves of each head are paired, as in Hugging Face's models, or if `interleaved` neighbours.
    """
    return wrap(quick.array_rope(_handle(x), heads, base, offset, interleaved))


def conv1d(x: ArrayLike, weights: Layer, *, stride: int = 1, padding: int = 0, dilation: int = 1) -> Tensor:
    """Convolves [batch, channels, length] with a weight of [outputs, channels / groups, length]."""
    return wrap(quick.array_conv1d(_handle(x), *_weight_and_bias(weights), _window(stride, padding, dilation)))


def conv2d(x: ArrayLike, weights: Layer, *, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Tensor:
    """Convolves [batch, channels, height, width] with a weight of [outputs, channels / groups, height, width]."""
    return wrap(quick.array_conv2d(_handle(x), *_weight_and_bias(weights), _window(stride, padding, dilation)))


def _pool(kind: int, x: ArrayLike, size: Pair, stride: Pair | None, padding: Pair) -> Tensor:
    return wrap(
        quick.array_pool2d(_handle(x), kind, *_pair(size), _window(size if stride is None else stride, padding))
    )


def max_pool2d(x: ArrayLike, size: Pair, *, stride: Pair | None = None, padding: Pair = 0) -> Tensor:
    """The largest element of each window over the last two axes. The stride is the size unless it is given."""
    return _pool(c.GGML_OP_POOL_MAX, x, size, stride, padding)


def avg_pool2d(x: ArrayLike, size: Pair, *, stride: Pair | None = None, padding: Pair = 0) -> Tensor:
    """The mean of each window over the last two axes. The padding counts as zeros."""
    return _pool(c.GGML_OP_POOL_AVG, x, size, stride, padding)


def dropout(x: ArrayLike, rate: float, *, seed: int) -> Tensor:
    """Zeroes a share of the elements, and scales the rest to keep the mean. Give each layer and step its own seed."""
    return wrap(slow.array_dropout(_handle(x), rate, seed))


def cross_entropy(logits: ArrayLike, labels: ArrayLike, *, ignore_index: int = -100) -> Tensor:
    """The mean loss over the labels that are not ignored, or 0 if all are. The classes are the last axis of `logits`."""
    return wrap(slow.array_cross_entropy(_handle(logits), _handle(labels), ignore_index))
