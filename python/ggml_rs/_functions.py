"""The functions that NumPy has at its top level."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ctypes import c_size_t, c_ssize_t
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _index, _types
from . import _prototypes as c
from ._library import Error, counted, counted_handles, quick, slow
from ._tensor import Tensor, as_tensor, beside, integers, tensor, wrap
from ._trees import tensors_in

if TYPE_CHECKING:
    from ._tensor import Axes


def _lengths(shape: int | Sequence[int]) -> tuple[int, Any]:
    return counted(c_size_t, integers([shape]))


def broadcast_to(x: ArrayLike, shape: int | Sequence[int]) -> Tensor:
    return wrap(quick.array_broadcast_to(as_tensor(x)._handle, *_lengths(shape)))


def full(shape: int | Sequence[int], value: float, dtype: Any = None) -> Tensor:
    if dtype is not None and _types.type_number(dtype) not in _types.IN_NUMPY:
        return broadcast_to(value, shape).astype(dtype)
    return broadcast_to(tensor(value, dtype), shape)


def zeros(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return full(shape, 0.0, dtype)


def ones(shape: int | Sequence[int], dtype: Any = None) -> Tensor:
    return full(shape, 1.0, dtype)


def zeros_like(x: ArrayLike) -> Tensor:
    x = as_tensor(x)
    return zeros(x.shape, x.dtype if x._type in _types.IN_NUMPY else None)


def ones_like(x: ArrayLike) -> Tensor:
    x = as_tensor(x)
    return ones(x.shape, x.dtype if x._type in _types.IN_NUMPY else None)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    if step == 0 or not np.isfinite([start, stop or 0, step]).all():
        raise Error("the bounds and the step must be finite, and the step cannot be zero")
    return tensor(np.arange(0, start, step) if stop is None else np.arange(start, stop, step), dtype)


def as_seed(seed: int | Tensor) -> Tensor:
    if isinstance(seed, Tensor):
        return seed
    if not isinstance(seed, (int, np.integer)) or not 0 <= seed < 2**64:
        raise Error(f"a seed is an integer from 0 to below 2**64, or a tensor with one, not {seed!r}")
    return tensor(np.array(seed, np.uint64).view(np.int64))


def uniform(shape: int | Sequence[int], *, seed: int | Tensor) -> Tensor:
    """Random float32 from 0 to below 1. The same seed gives the same values."""
    return wrap(quick.array_uniform(*_lengths(shape), as_seed(seed)._handle))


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
    x = as_tensor(x).copy()
    axis = x._axis(axis)
    length = x.shape[axis]
    if isinstance(parts, (int, np.integer)):
        if parts <= 0 or length % parts:
            raise Error(f"axis {axis} of the shape {x.shape} does not split into {parts} equal parts")
        parts = [length // int(parts) * index for index in range(1, parts)]
    bounds = [0, *parts, length]
    return [x[(slice(None),) * axis + (slice(*bounds[index : index + 2]),)] for index in range(len(bounds) - 1)]


def flip(x: ArrayLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x).copy()
    for each in range(x.ndim) if axis is None else integers([axis]):
        x = wrap(quick.array_flip(x._handle, each))
    return x


def roll(x: ArrayLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    x = as_tensor(x).copy()
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    for distance, each in np.broadcast(shift, axis):
        x = concatenate(split(x, [-int(distance) % max(x.shape[x._axis(each)], 1)], each)[::-1], each)
    return x


def repeat(x: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    return as_tensor(x).repeat(repeats, axis)


def tile(x: ArrayLike, repeats: int | Sequence[int]) -> Tensor:
    """As in NumPy: the whole tensor so many times along each axis. It is PyTorch's `repeat`."""
    x, counts = as_tensor(x), integers([repeats])
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, -len(counts)):
        x = wrap(quick.array_repeat(x._handle, count, axis, True))
    return x


def tril(x: ArrayLike, k: int = 0) -> Tensor:
    """Zeroes each matrix above its diagonal `k`."""
    return wrap(quick.array_triangle(as_tensor(x)._handle, k, False))


def triu(x: ArrayLike, k: int = 0) -> Tensor:
    """Zeroes each matrix below its diagonal `k`."""
    return wrap(quick.array_triangle(as_tensor(x)._handle, k, True))


def pad(x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = 0) -> Tensor:
    """As in NumPy, with a (before, after) for every axis or one for all. A negative width crops.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    x = as_tensor(x)
    try:
        margins = np.broadcast_to(pad_width, (x.ndim, 2))
    except ValueError:
        raise Error(
            f"the shape {x.shape} needs a (before, after) for each axis or one for all, not {pad_width!r}"
        ) from None
    value = beside(constant_values, x) if mode == "constant" else None
    if value is not None and value.size != 1:
        raise Error("the padding takes one constant value")
    border = named("BORDER", "edge" if value is not None else mode, "constant")
    return wrap(
        quick.array_pad(
            x._handle, x.ndim, counted(c_ssize_t, margins.flat)[1], None if value is None else value._handle, border
        )
    )


def named(kind: str, name: str, *others: str) -> int:
    """The number of one of the library's enumerators."""
    prefix = f"GGML_RS_{kind}_"
    known = {key.removeprefix(prefix).lower(): number for key, number in vars(c).items() if key.startswith(prefix)}
    if name not in known:
        raise Error(f"there is no mode {name!r} among {[*others, *known]}")
    return int(known[name])


def take(x: ArrayLike, positions: ArrayLike, axis: int | None = None) -> Tensor:
    x = as_tensor(x) if axis is not None else as_tensor(x).flatten()
    return x[(slice(None),) * x._axis(axis or 0) + (_index.positions(positions).astype(int),)]


def take_along_axis(x: ArrayLike, positions: ArrayLike, axis: int = -1) -> Tensor:
    """As in NumPy. It is PyTorch's `gather`."""
    return wrap(slow.array_take_along_axis(as_tensor(x)._handle, as_tensor(positions)._handle, axis))


def scatter(
    x: ArrayLike, positions: ArrayLike, values: ArrayLike, axis: int = -1, *, update: str = "replace"
) -> Tensor:
    """A copy of `x` after NumPy's `put_along_axis`. `update` may also be "add", "multiply", "maximum" or "minimum"."""
    x = as_tensor(x)
    handles = x._handle, as_tensor(positions)._handle, beside(values, x)._handle
    return wrap(slow.array_put_along_axis(*handles, axis, named("UPDATE", update)))


def updated(x: ArrayLike, key: Any, values: ArrayLike, *, update: str = "add") -> Tensor:
    """A copy of `x` after `np.add.at(x, key, values)`, or another `update` of `scatter`. It is PyTorch's `index_add`."""
    x = as_tensor(x)
    return wrap(slow.array_updated(x._handle, *_index.indices(key), beside(values, x)._handle, named("UPDATE", update)))


def sort(x: ArrayLike, axis: int = -1) -> Tensor:
    return take_along_axis(x := as_tensor(x).copy(), x.argsort(axis), axis)


def top_k(x: ArrayLike, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along an axis, the largest first, and their positions."""
    x = as_tensor(x).copy()
    positions = wrap(quick.array_rank(x._handle, k, axis, True))
    return take_along_axis(x, positions, axis), positions.astype(int)


def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), which does not overflow."""
    x = as_tensor(x)
    return wrap(
        quick.array_logsumexp(
            x._handle, *counted(c_ssize_t, range(x.ndim) if axis is None else integers([axis])), keepdims
        )
    )


def einsum(equation: str, *operands: ArrayLike) -> Tensor:
    """As in NumPy. The operands are multiplied from left to right."""
    return wrap(
        quick.array_einsum(str(equation).encode(), *counted_handles(as_tensor(each)._handle for each in operands))
    )


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Tensor:
    """`x` where `condition` is not zero, and elsewhere `y`."""
    return wrap(quick.array_where(as_tensor(condition)._handle, beside(x, y)._handle, beside(y, x)._handle))
