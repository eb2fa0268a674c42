"""Multiplies NumPy arrays in ggml without copying them, and turns a shape mistake into an exception.

Usage: python numpy_ctypes.py PREFIX/lib/libggml.so
"""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
TYPE_F32 = 0

# The result type, then the argument types.
PROTOTYPES: dict[str, list[Any]] = {
    "ggml_rs_set_recoverable": [c_bool, c_bool],
    "ggml_rs_last_error_message": [c_char_p],
    "ggml_rs_clear_error": [None],
    "ggml_rs_init_growing": [c_void_p, c_bool],
    "ggml_free": [None, c_void_p],
    "ggml_new_tensor_2d": [c_void_p, c_void_p, c_int, c_int64, c_int64],
    "ggml_mul_mat": [c_void_p, c_void_p, c_void_p, c_void_p],
    "ggml_new_graph": [c_void_p, c_void_p],
    "ggml_build_forward_expand": [None, c_void_p, c_void_p],
    "ggml_graph_compute_with_ctx": [c_int, c_void_p, c_void_p, c_int],
}


class TensorStart(ctypes.Structure):
    """`struct ggml_tensor`, as far as its `data` field."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", ctypes.c_size_t * 4),
        ("op", c_int),
        ("op_params", ctypes.c_int32 * 16),
        ("flags", ctypes.c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", ctypes.c_size_t),
        ("data", c_void_p),
    )


class GgmlError(Exception):
    """A mistake that ggml reported."""


def load(path: str) -> ctypes.CDLL:
    ggml = ctypes.CDLL(path)
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(ggml, name)
        function.restype, function.argtypes = result, arguments
    return ggml


def raise_if_failed(ggml: ctypes.CDLL) -> None:
    if message := ggml.ggml_rs_last_error_message():
        ggml.ggml_rs_clear_error()
        raise GgmlError(message.decode(errors="replace"))


def linear(ggml: ctypes.CDLL, inputs: Matrix, weights: Matrix) -> Matrix:
    """Returns `inputs @ weights.T`. ggml reads and writes the arrays' own memory."""
    operands = [np.ascontiguousarray(array, np.float32) for array in (weights, inputs)]
    result = np.empty((len(inputs), len(weights)), np.float32)
    # The mode belongs to the calling thread.
    was_recoverable = ggml.ggml_rs_set_recoverable(True)
    ctx = ggml.ggml_rs_init_growing(True)
    try:
        # ggml lists dimensions in the opposite order to NumPy.
        tensors = [ggml.ggml_new_tensor_2d(ctx, TYPE_F32, array.shape[1], array.shape[0]) for array in operands]
        product = ggml.ggml_mul_mat(ctx, *tensors)
        raise_if_failed(ggml)
        for tensor, array in zip([*tensors, product], [*operands, result], strict=True):
            TensorStart.from_address(tensor).data = array.ctypes.data
        graph = ggml.ggml_new_graph(ctx)
        ggml.ggml_build_forward_expand(graph, product)
        ggml.ggml_graph_compute_with_ctx(ctx, graph, 2)
        raise_if_failed(ggml)
        return result
    finally:
        ggml.ggml_free(ctx)
        ggml.ggml_rs_set_recoverable(was_recoverable)


def main() -> None:
    ggml = load(sys.argv[1] if len(sys.argv) > 1 else "libggml.so.1")
    random = np.random.default_rng(0)
    inputs, weights = random.random((2, 5), np.float32), random.random((3, 5), np.float32)

    try:
        linear(ggml, inputs[:, :4], weights)
    except GgmlError as error:
        print(f"Caught: {error}")

    product = linear(ggml, inputs, weights)
    np.testing.assert_allclose(product, inputs @ weights.T, rtol=1e-5)
    print(f"The next call agrees with NumPy:\n{product}")


if __name__ == "__main__":
    main()
