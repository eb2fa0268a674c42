"""Python's indices, as the library takes them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from . import _prototypes as c
from . import _tensor
from ._library import Error, counted


def _position(value: Any) -> int:
    try:
        return max(-(2**62), min(operator.index(value), 2**62))
    except TypeError:
        raise Error(f"the bounds and the step of a slice must be integers, not {value!r}") from None


def _positions(item: Any, lengths: tuple[int, ...]) -> list[_tensor.Tensor]:
    """A tensor of positions for each axis that `item` covers. A mask covers as many as it has."""
    if isinstance(item, _tensor.Tensor) and item.dtype == np.int8:
        raise Error("int8 may hold a file's booleans or positions; index with `x != 0` or with `x.astype(int)`")
    if isinstance(item, _tensor.Tensor) and item._is_integer:
        return [item]
    values = np.asarray(item)
    # Comparisons of tensors give floats.
    if values.dtype.kind == "b" or (isinstance(item, _tensor.Tensor) and np.isin(values, (0, 1)).all()):
        if values.ndim == 0 or values.shape != lengths[: values.ndim]:
            raise Error(f"a mask of the shape {values.shape} does not fit axes of the lengths {lengths}")
        return [_tensor.tensor(positions) for positions in values.nonzero()]
    if values.dtype.kind not in "iu" and values.size:
        raise Error(f"an index is an integer, a slice, None, ..., integers or a mask, not {item!r}")
    return [_tensor.tensor(values.astype(np.int64))]


def _axes_covered(item: Any) -> int:
    if item is None or item is ...:
        return 0
    if isinstance(item, _tensor.Tensor):
        return 1 if item._is_integer else item.ndim
    return np.ndim(item) if isinstance(item, (list, np.ndarray)) and np.asarray(item).dtype.kind == "b" else 1


def indices(key: Any, shape: tuple[int, ...]) -> tuple[int, Any]:
    """A count and a C array."""
    items = key if isinstance(key, tuple) else (key,)
    covered = [_axes_covered(item) for item in items]
    axis, listed, owners = 0, [], []
    for item, count in zip(items, covered):  # noqa: B905
        if item is None:
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_NEW_AXIS))
        elif item is ...:
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_ELLIPSIS))
            axis += len(shape) - sum(covered)
        elif isinstance(item, slice):
            start, stop = (c.GGML_RS_OMIT if bound is None else _position(bound) for bound in (item.start, item.stop))
            step = 1 if item.step is None else _position(item.step)
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_RANGE, (start, stop, step)))
        elif isinstance(item, (int, np.integer)) and not isinstance(item, bool):
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_AT, (_position(item), 0, 0)))
        else:
            for positions in _positions(item, shape[axis:]):
                owners.append(positions._handle)
                listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_TAKE, positions=owners[-1]._as_parameter_))
        axis += count
    count, array = counted(c.ggml_rs_index, listed)
    array.owners = owners
    return count, array
