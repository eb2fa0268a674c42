"""Tensors to and from other libraries, and to and from `capi`. Each way copies."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from . import _tensor, _types
from ._library import Error, slow

# The floats that NumPy lacks travel in its capsule as unsigned integers, and get DLPack's code for them there.
_CODES = {"bf16": (np.uint16, 4), "f8_e4m3": (np.uint8, 10), "f8_e5m2": (np.uint8, 12)}
_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 3 * ctypes.sizeof(ctypes.c_int32)
# Since DLPack 1.0, a version, two pointers and flags come before the tensor.
_VERSIONED_OFFSET = 16 + 2 * ctypes.sizeof(ctypes.c_void_p)

_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


def to_capsule(x: _tensor.Tensor) -> Any:
    if (name := _types.NAMES[x._type]) not in _CODES:
        return x.numpy().__dlpack__()
    unsigned, code = _CODES[name]
    capsule = _tensor.raw_bytes(x._handle).view(unsigned).reshape(x.shape).__dlpack__()
    ctypes.c_uint8.from_address(_address_in(capsule, b"dltensor") + _CODE_OFFSET).value = code
    return capsule


def from_dlpack(source: Any) -> _tensor.Tensor:
    """A copy of anything with `__dlpack__` in the CPU's memory, such as a tensor of PyTorch, JAX or MLX."""
    if isinstance(source, (np.ndarray, _tensor.Tensor)):
        return _tensor.tensor(source)
    if not hasattr(source, "__dlpack__"):
        raise Error(f"a {type(source).__name__} does not have `__dlpack__`")
    # The capsule is not marked as used, so it frees what it holds.
    try:
        capsule = source.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__()
    name = _name_of(capsule)
    offset = _VERSIONED_OFFSET if name == b"dltensor_versioned" else 0
    found = _tensor.wrap(slow.array_from_dlpack(_address_in(capsule, name) + offset))
    return found.astype(float) if found.dtype == np.float64 else found


def from_ggml(pointer: Any) -> _tensor.Tensor:
    """A copy of a `ggml_tensor` of `capi`, with its dimensions reversed and without outer ones of length 1."""
    return _tensor.wrap(slow.array_from_tensor(pointer))
