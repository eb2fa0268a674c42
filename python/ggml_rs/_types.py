"""Element types, between NumPy and ggml."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _prototypes as c
from ._library import Error

NUMBERS: dict[str, int] = {
    name.removeprefix(prefix).lower(): number
    for name, number in vars(c).items()
    for prefix in ("GGML_TYPE_", "GGML_RS_TYPE_")
    if name.startswith(prefix) and name != "GGML_TYPE_COUNT"
}
NAMES = {number: name for name, number in NUMBERS.items()}
BOOL, F32, I64 = NUMBERS["bool"], NUMBERS["f32"], NUMBERS["i64"]
# NumPy counts bytes where ggml counts bits.
IN_NUMPY: dict[int, np.dtype[Any]] = {
    BOOL: np.dtype(bool),
    **{
        NUMBERS[name]: np.dtype(f"{name[0]}{int(name[1:]) // 8}")
        for name in "f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64".split()
    },
}
RANGES = {
    number: range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1)
    for number, dtype in IN_NUMPY.items()
    if dtype.kind in "iu"
}
"""The values of each integer type."""
_FROM_NUMPY = {dtype.name: number for number, dtype in IN_NUMPY.items()} | {"float64": F32, "uint64": I64}
# What PyTorch and ml_dtypes call the floats that NumPy lacks.
_OTHER_NAMES = {"bfloat16": "bf16", "float8_e4m3fn": "f8_e4m3", "float8_e5m2": "f8_e5m2"}


def type_number(dtype: Any) -> int:
    """ggml's type for one of its own names, or for what NumPy takes as a dtype."""
    name = _OTHER_NAMES.get(dtype, dtype).lower() if isinstance(dtype, str) else None
    if name in ("i8", "u8"):
        raise Error(f"{name!r} is 8 bits in ggml and 8 bytes in NumPy; write a name such as 'int8' or 'int64'")
    if name in NUMBERS:
        return NUMBERS[name]
    try:
        name = np.dtype(dtype).name
    except TypeError:
        raise Error(f"there is no type {dtype!r}; use one of NumPy's, or a name such as 'bf16' or 'q8_0'") from None
    if name in _OTHER_NAMES:
        return NUMBERS[_OTHER_NAMES[name]]
    if name not in _FROM_NUMPY:
        raise Error(f"ggml has no type for NumPy's {name}")
    return _FROM_NUMPY[name]


def narrowed(values: Any, wanted: int | None) -> tuple[int, NDArray[Any]]:
    """ggml's type for `values`, which are to become `wanted`, and those as a contiguous array of that type."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise Error(f"the values do not form an array: {error}") from None
    is_whole = array.dtype.kind in "iu" or (array.dtype == object and all(type(each) is int for each in array.flat))
    if is_whole and wanted is not None and wanted not in RANGES:
        array = array.astype(np.float64)
    elif is_whole and array.size:
        # An array wraps when it is converted, as in NumPy. Python's own integers do not.
        checked = I64 if wanted is None or isinstance(values, (np.ndarray, np.generic)) else wanted
        if not np.can_cast(array.dtype, IN_NUMPY[checked]):
            least, most = int(array.min()), int(array.max())
            if least not in RANGES[checked] or most not in RANGES[checked]:
                raise Error(f"the integers from {least} to {most} do not fit in {IN_NUMPY[checked]}")
    number = type_number(array.dtype)
    # F32 would round a large float64 on its way to an integer.
    if array.dtype == np.float64 and (wanted in (BOOL, NUMBERS["f64"]) or wanted in RANGES):
        return (
            (BOOL, np.asarray(array != 0, order="C"))
            if wanted == BOOL
            else (NUMBERS["f64"], np.asarray(array, order="C"))
        )
    return number, np.asarray(array, IN_NUMPY.get(number), order="C")
