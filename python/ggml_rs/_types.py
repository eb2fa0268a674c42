"""Element types, between NumPy and ggml."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _prototypes as c
from ._library import Error

NUMBERS: dict[str, int] = {
    name.removeprefix("GGML_TYPE_").lower(): number
    for name, number in vars(c).items()
    if name.startswith("GGML_TYPE_") and name != "GGML_TYPE_COUNT"
}
NAMES = {number: name for name, number in NUMBERS.items()}
# NumPy counts bytes where ggml counts bits.
IN_NUMPY: dict[int, np.dtype[Any]] = {
    NUMBERS[name]: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in "f16 f32 f64 i8 i16 i32 i64".split()
}


def type_number(dtype: Any) -> int:
    """ggml's type for one of its own names, or for what NumPy takes as a dtype."""
    name = {"bfloat16": "bf16"}.get(dtype, dtype).lower() if isinstance(dtype, str) else None
    if name == "i8":
        raise Error("'i8' is 8 bits in ggml and 8 bytes in NumPy; write int for integers")
    if name in NUMBERS:
        return NUMBERS[name]
    try:
        dtype = np.dtype(dtype)
    except TypeError:
        raise Error(f"there is no type {dtype!r}; use one of NumPy's, or a name such as 'bf16' or 'q8_0'") from None
    if dtype.kind not in "fiub":
        raise Error(f"ggml has no type for NumPy's {dtype}")
    return c.GGML_TYPE_I32 if dtype.kind in "iu" else c.GGML_TYPE_F16 if dtype.itemsize == 2 else c.GGML_TYPE_F32


def narrowed(values: Any, *, floats: bool) -> tuple[int, NDArray[Any]]:
    """ggml's type for `values`, and those as a contiguous array of that type."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise Error(f"the values do not form an array: {error}") from None
    number = type_number(array.dtype)
    if floats:
        return c.GGML_TYPE_F32, np.asarray(array, np.float32, order="C")
    result = np.asarray(array, IN_NUMPY[number], order="C")
    if array.dtype.kind in "iu" and not np.can_cast(array.dtype, np.int32) and (result != array).any():
        raise Error(f"the integers from {array.min()} to {array.max()} do not fit in int32")
    return number, result
