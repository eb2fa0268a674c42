"""The layers of neural networks, with PyTorch's shapes.

A layer's `weights` are its part of a model, or any mapping, in which it finds "weight" and, if there is one, "bias". A
tensor alone serves as the weight.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping, Sequence
from ctypes import c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _prototypes as c
from ._attention import Cache, attention, rope
from ._functions import as_seed, named
from ._library import Error, Handle, counted, exact, quick, slow
from ._math import titled, unary
from ._tensor import Tensor, as_tensor, handle_of, integers, wrap

if TYPE_CHECKING:
    Layer = Mapping[str, Any] | ArrayLike
    Numbers = int | Sequence[int]

__all__ = [
    "Cache", "attention", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cross_entropy", "dropout", "embedding", "experts", "gelu",
    "gelu_tanh", "group_norm", "interpolate", "layer_norm", "linear", "log_softmax", "max_pool1d", "max_pool2d",
    "max_pool3d", "relu", "rms_norm", "rope", "sample", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip

relu = unary("relu", "maximum(x, 0)")
silu = unary("silu", "x * sigmoid(x)")
sigmoid = unary("sigmoid", "1 / (1 + exp(-x))")
softplus = unary("softplus", "log(1 + exp(x))")
gelu = unary("gelu", "The exact GELU, which is PyTorch's default.")
gelu_tanh = unary("gelu_tanh", "GELU approximated by tanh, as GPT-2 has it.")


def _needed(weights: Mapping[str, Any], name: str) -> Handle | None:
    try:
        return handle_of(weights[name])
    except KeyError:
        raise Error(f"the layer has no {name!r} among {list(weights)}") from None


def _weight_and_bias(weights: Layer | None) -> tuple[Handle | None, Handle | None]:
    if isinstance(weights, Mapping):
        return _needed(weights, "weight"), handle_of(weights.get("bias"))
    return handle_of(weights), None


def _each(value: Any, axes: int) -> list[Any]:
    numbers = list(integers([value]))
    if len(numbers) not in (1, axes):
        raise Error(f"expected one number, or one for each of {axes} axes, not {value!r}")
    return numbers * (axes // len(numbers))


def _slidings(
    axes: int, stride: Numbers, padding: Numbers, dilation: Numbers = 1, more: Numbers = 0
) -> tuple[int, Any]:
    """`more` is taken from the padding of each end."""
    steps, pads, gaps, less = (
        [exact(c_size_t, n) for n in _each(given, axes)] for given in (stride, padding, dilation, more)
    )
    if max(pads + less) >= 2**31:
        raise Error("a padding must be below 2^31")
    slidings = [c.ggml_rs_sliding(steps[i], (pads[i], pads[i] - less[i]), gaps[i]) for i in range(axes)]
    return counted(c.ggml_rs_sliding, slidings)


def softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)). Where all are minus infinity, it gives zeros."""
    return wrap(quick.array_softmax(handle_of(x), axis, False))


def log_softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    return wrap(quick.array_softmax(handle_of(x), axis, True))


def linear(x: ArrayLike, weights: Layer) -> Tensor:
    """x @ weight.T + bias, with a weight of [outputs, inputs]."""
    return wrap(quick.array_linear(handle_of(x), *_weight_and_bias(weights)))


def embedding(ids: ArrayLike, weights: Layer) -> Tensor:
    """The rows of a weight of [count, width] that the integers `ids` name."""
    return wrap(slow.array_embedding(handle_of(ids), _weight_and_bias(weights)[0]))


def layer_norm(x: ArrayLike, weights: Layer | None = None, eps: float = 1e-5) -> Tensor:
    """Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it."""
    return wrap(quick.array_layer_norm(handle_of(x), *_weight_and_bias(weights), eps))


def rms_norm(x: ArrayLike, weights: Layer | None = None, eps: float = 1e-6) -> Tensor:
    """Brings the last axis to a mean square of 1, then scales it."""
    return wrap(quick.array_rms_norm(handle_of(x), *_weight_and_bias(weights), eps))


def group_norm(x: ArrayLike, weights: Layer | None = None, *, groups: int, eps: float = 1e-5) -> Tensor:
    """Normalizes each group of the channels, which are axis 1, then scales and shifts each channel."""
    return wrap(quick.array_group_norm(handle_of(x), *_weight_and_bias(weights), groups, eps))


def batch_norm(
    x: ArrayLike, weights: Mapping[str, Any], eps: float = 1e-5, *, training: bool = False, momentum: float = 0.1
) -> Tensor:
    """Normalizes the channels, which are axis 1, by "running_mean" and "running_var", as in PyTorch's eval mode.

    In `training` it uses this batch's mean and variance, and moves those two entries of `weights` towards them.
    """
    operands = handle_of(x), handle_of(weights.get("weight")), handle_of(weights.get("bias"))
    running = [_needed(weights, name) for name in ("running_mean", "running_var")]
    if not training:
        return wrap(quick.array_batch_norm(*operands, *running, eps))
    if not isinstance(weights, MutableMapping):
        raise Error(f"training changes the running statistics, which a {type(weights).__name__} cannot take")
    moved = (c_void_p * 2)()
    result = wrap(slow.array_batch_norm_step(*operands, *running, momentum, eps, moved))
    weights["running_mean"], weights["running_var"] = map(wrap, moved)
    return result


def experts(x: ArrayLike, weights: Layer, ids: ArrayLike) -> Tensor:
    """Multiplies each token by the experts that `ids`, [..., used], name for it, and gives [..., used, outputs].

    The weight is [experts, outputs, inputs], and any bias [experts, outputs]. `x` is [..., inputs], or [..., used, inputs].
    """
    weight, bias = _weight_and_bias(weights)
    product = wrap(slow.array_experts(handle_of(x), weight, handle_of(ids)))
    return product if bias is None else product + wrap(slow.array_embedding(handle_of(ids), bias))


def _convolution(axes: int, lengths: str) -> Any:
    def convolve(
        x: ArrayLike, weights: Layer, *, stride: Numbers = 1, padding: Numbers = 0, dilation: Numbers = 1
    ) -> Tensor:
        return wrap(
            quick.array_conv(handle_of(x), *_weight_and_bias(weights), *_slidings(axes, stride, padding, dilation))
        )

    return titled(
        convolve,
        f"conv{axes}d",
        f"Convolves [batch, channels, {lengths}] with a weight of [outputs, channels / groups, {lengths}].",
    )


def _transposed(axes: int) -> Any:
    def spread(
        x: ArrayLike,
        weights: Layer,
        *,
        stride: Numbers = 1,
        padding: Numbers = 0,
        output_padding: Numbers = 0,
        dilation: Numbers = 1,
        groups: int = 1,
    ) -> Tensor:
        slidings = _slidings(axes, stride, padding, dilation, output_padding)
        return wrap(quick.array_conv_transpose(handle_of(x), *_weight_and_bias(weights), *slidings, groups))

    return titled(
        spread,
        f"conv_transpose{axes}d",
        f"The transpose of `conv{axes}d`, with a weight of [channels, outputs / groups, ...].",
    )


def _pooling(axes: int, kind: str, doc: str) -> Any:
    def pool(x: ArrayLike, size: Numbers, *, stride: Numbers | None = None, padding: Numbers = 0) -> Tensor:
        slidings = _slidings(axes, size if stride is None else stride, padding)[1]
        return wrap(
            quick.array_pool(
                handle_of(x),
                getattr(c, f"GGML_OP_POOL_{kind.upper()}"),
                *counted(c_size_t, _each(size, axes)),
                slidings,
            )
        )

    return titled(pool, f"{kind}_pool{axes}d", f"{doc} The stride is the size unless it is given.")


conv1d, conv2d, conv3d = (
    _convolution(1, "length"),
    _convolution(2, "height, width"),
    _convolution(3, "depth, height, width"),
)
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = (
    _pooling(axes, "max", "The largest element of each window over the last axes.") for axes in (1, 2, 3)
)
avg_pool1d, avg_pool2d, avg_pool3d = (
    _pooling(axes, "avg", "The mean of each window over the last axes, with zeros as padding.") for axes in (1, 2, 3)
)


def interpolate(
    x: ArrayLike,
    size: Numbers | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resizes [batch, channels, ...] as PyTorch does with `recompute_scale_factor=True`, in any of its modes.

    The mode "area" is adaptive average pooling.
    """
    x = as_tensor(x)
    if (size is None) == (scale_factor is None) or x.ndim < 3:
        raise Error("interpolation takes [batch, channels, ...], and either a size or a scale_factor")
    if size is None:
        size = [math.floor(length) for length in np.multiply(x.shape[2:], _each(scale_factor, x.ndim - 2))]
    own = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic", "nearest-exact": "nearest_exact"}.get(
        mode, mode
    )
    number = named("INTERPOLATION", f"{own}_antialiased" if antialias else own)
    return wrap(slow.array_interpolate(x._handle, *counted(c_size_t, _each(size, x.ndim - 2)), number, align_corners))


def dropout(x: ArrayLike, rate: float, *, seed: int | Tensor) -> Tensor:
    """Zeroes a share of the elements, and scales the rest to keep the mean. Give each layer and step its own seed."""
    return wrap(quick.array_dropout_from(handle_of(x), rate, as_seed(seed)._handle))


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of `logits`, whose last axis is the classes. The labels are integers, or a chance for each class.

    "mean" is over the labels that are not ignored, or 0 if all are. "sum" adds the losses up, and "none" gives each.
    """
    if reduction not in ("mean", "sum", "none") or not 0 <= label_smoothing <= 1:
        raise Error("the reduction is 'mean', 'sum' or 'none', and the smoothing from 0 to 1")
    logits, labels = as_tensor(logits).copy(), as_tensor(labels)
    function = slow.array_cross_entropy if reduction == "mean" else slow.array_cross_entropies
    loss = wrap(function(logits._handle, labels._handle, ignore_index))
    if label_smoothing:
        counts = as_tensor(np.ones(logits.shape[:-1], bool)) if labels._is_real else labels != ignore_index
        even = wrap(quick.array_where(counts._handle, (-log_softmax(logits).mean(-1))._handle, handle_of(0.0)))
        loss = loss * (1 - label_smoothing) + label_smoothing * (
            even.sum() / counts.sum().clip(1) if reduction == "mean" else even
        )
    return loss.sum() if reduction == "sum" else loss


def sample(
    logits: ArrayLike, *, seed: int | Tensor, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0
) -> Tensor:
    """Draws a class for each row of logits. In a compiled function, pass a tensor as the seed, such as the position.

    A temperature of 0 takes the likeliest. Only the `top_k` likeliest take part, and of those only as many as it takes for
    their chances to add up to `top_p`.
    """
    if top_k == 0:
        raise Error("top_k must be at least 1, or None")
    return wrap(slow.array_sample(handle_of(logits), temperature, top_k or 0, top_p, as_seed(seed)._handle)).astype(int)
