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


def positions(item: Any) -> _tensor.Tensor:
    """Integers or booleans. NumPy makes floats of an empty list."""
    found = (
        _tensor.as_tensor(item)
        if isinstance(item, (_tensor.Tensor, list, tuple, range, np.ndarray, int, np.integer))
        else None
    )
    if found is not None and not found._is_real:
        return found
    if found is not None and not found.size and not isinstance(item, _tensor.Tensor):
        return found.astype(int)
    shown = f"a tensor of {found.dtype}" if found is not None else repr(item)
    raise Error(f"an index is an integer, a slice, None, ..., integers or a mask of booleans, not {shown}")


def indices(key: Any) -> tuple[int, Any]:
    """A count and a C array."""
    listed, owners = [], []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None:
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_NEW_AXIS))
        elif item is ...:
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_ELLIPSIS))
        elif isinstance(item, slice):
            start, stop = (c.GGML_RS_OMIT if bound is None else _position(bound) for bound in (item.start, item.stop))
            step = 1 if item.step is None else _position(item.step)
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_RANGE, (start, stop, step)))
        elif isinstance(item, (int, np.integer)) and not isinstance(item, bool):
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_AT, (_position(item), 0, 0)))
        else:
            owners.append(positions(item)._handle)
            listed.append(c.ggml_rs_index(c.GGML_RS_INDEX_KIND_TAKE, positions=owners[-1]._as_parameter_))
    count, array = counted(c.ggml_rs_index, listed)
    array.owners = owners
    return count, array
