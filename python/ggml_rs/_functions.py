"""The functions that NumPy has at its top level."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_size_t
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _prototypes as c
from ._library import Error, counted, counted_handles, quick, slow
from ._tensor import Tensor, as_tensor, integers, tensor, wrap
from ._trees import tensors_in


def _lengths(shape: int | Sequence[int]) -> tuple[int, Any]:
    return counted(c_size_t, integers([shape]))


def broadcast_to(x: ArrayLike, shape: int | Sequence[int]) -> Tensor:
    return wrap(quick.array_broadcast_to(as_tensor(x)._handle, *_lengths(shape)))


def full(shape: int | Sequence[int], value: float, dtype: Any = None) -> Tensor:
    filled = broadcast_to(value, shape)
    return filled if dtype is None else filled.astype(dtype)


def zeros(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return full(shape, 0.0, dtype)


def ones(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return full(shape, 1.0, dtype)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    if step == 0 or not np.isfinite([start, stop or 0, step]).all():
        raise Error("the bounds and the step must be finite, and the step cannot be zero")
    return tensor(np.arange(0, start, step) if stop is None else np.arange(start, stop, step), dtype)


def uniform(shape: int | Sequence[int], *, seed: int) -> Tensor:
    """Random float32 from 0 to below 1. The same seed gives the same values."""
    return wrap(slow.array_random(*_lengths(shape), seed, False))


def normal(shape: int | Sequence[int], *, seed: int) -> Tensor:
    """Random float32 with a mean of 0 and a variance of 1. The same seed gives the same values."""
    return wrap(slow.array_random(*_lengths(shape), seed, True))


def eval(*tensors: Any) -> None:
    """Computes tensors at once, also in lists, tuples and dicts, so that what they share is computed once."""
    slow.array_eval(*counted_handles(each._handle for each in tensors_in(tensors)))


def concatenate(tensors: Iterable[ArrayLike], axis: int = 0) -> Tensor:
    return wrap(quick.array_concatenate(*counted_handles(as_tensor(each)._handle for each in tensors), axis))


def expand_dims(x: ArrayLike, axis: int) -> Tensor:
    x = as_tensor(x)
    axis = x._axis(axis, added=1)
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


def stack(tensors: Iterable[ArrayLike], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(each, axis) for each in tensors], axis)


def split(x: ArrayLike, parts: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """As in NumPy: so many equal parts, or the parts between these positions."""
    x = as_tensor(x)
    axis = x._axis(axis)
    length = x.shape[axis]
    if isinstance(parts, (int, np.integer)):
        if parts <= 0 or length % parts:
            raise Error(f"axis {axis} of the shape {x.shape} does not split into {parts} equal parts")
        parts = [length // int(parts) * index for index in range(1, parts)]
    bounds = [0, *parts, length]
    return [x[(slice(None),) * axis + (slice(*bounds[index : index + 2]),)] for index in range(len(bounds) - 1)]


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Tensor:
    """`x` where `condition` is not zero, and elsewhere `y`."""
    return wrap(quick.array_where(*(as_tensor(each)._handle for each in (condition, x, y))))


def maximum(x: ArrayLike, y: ArrayLike) -> Tensor:
    return wrap(quick.array_binary(as_tensor(x)._handle, c.GGML_RS_BINARY_MAXIMUM, as_tensor(y)._handle))


def minimum(x: ArrayLike, y: ArrayLike) -> Tensor:
    return wrap(quick.array_binary(as_tensor(x)._handle, c.GGML_RS_BINARY_MINIMUM, as_tensor(y)._handle))


def unary(name: str, doc: str) -> Callable[[ArrayLike], Tensor]:
    number = getattr(c, f"GGML_RS_UNARY_{name.upper()}")

    def function(x: ArrayLike) -> Tensor:
        return as_tensor(x)._unary(number)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


abs = unary("abs", "The magnitude.")
sign = unary("sign", "-1, 0 or 1.")
square = unary("square", "x * x")
sqrt = unary("sqrt", "The square root.")
exp = unary("exp", "e to the power of x.")
log = unary("log", "The natural logarithm.")
sin = unary("sin", "The sine.")
cos = unary("cos", "The cosine.")
tanh = unary("tanh", "The hyperbolic tangent.")
floor = unary("floor", "The nearest whole number that is not above x.")
