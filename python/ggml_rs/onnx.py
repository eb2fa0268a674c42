"""Runs ONNX models.

model = ggml_rs.onnx.load("model.onnx")
outputs = model({"input_ids": ids, "attention_mask": mask})
"""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _prototypes as c
from . import _types
from ._files import encoded_path
from ._library import Error, Handle, counted, counted_handles, quick, slow
from ._tensor import Tensor, tensor, wrap

__all__ = ["Model", "Port", "load"]

_REWRITES = ("attention", "batch_norm", "dynamic_int8", "gelu", "layer_norm", "qdq", "rms_norm", "rope", "silu")


class Port(NamedTuple):
    """An input or an output of a model. What the model does not state is None."""

    name: str
    dtype: Any
    """NumPy's type, or else a name such as "bf16"."""
    shape: tuple[int | str | None, ...] | None
    """An axis of any length has its name, such as "batch_size"."""


def _ports(describe: Callable[..., Any], handle: Handle) -> tuple[Port, ...]:
    ports = []
    for address in itertools.takewhile(bool, (describe(handle, index) for index in itertools.count())):
        port = ctypes.cast(address, ctypes.POINTER(c.ggml_rs_onnx_port)).contents
        lengths = [
            length if length >= 0 else name.decode() or None
            for length, name in zip(port.shape[: max(port.n_axes, 0)], port.axis_names)  # noqa: B905
        ]
        dtype = _types.IN_NUMPY.get(port.type, _types.NAMES.get(port.type))
        ports.append(Port(port.name.decode(), dtype, tuple(lengths) if port.n_axes >= 0 else None))
    return tuple(ports)


class Model:
    """An ONNX model, from `load`. Several threads may call it at once."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.inputs = _ports(quick.onnx_input, handle)
        self.outputs = _ports(quick.onnx_output, handle)
        self._dtypes = {port.name: port.dtype for port in self.inputs}

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        """The outputs by their names, in the graph's order.

        An array or a tensor must have its input's type. Lists and Python's numbers are given it.
        """
        if not isinstance(inputs, Mapping) or not all(isinstance(name, str) and "\0" not in name for name in inputs):
            names = ", ".join(repr(port.name) for port in self.inputs)
            raise Error(f"a model takes a mapping from names to values, here from {names}")
        tensors = [self._input(name, values) for name, values in inputs.items()]
        count, names = counted(ctypes.c_char_p, (name.encode(errors="replace") for name in inputs))
        _, handles = counted_handles(each._handle for each in tensors)
        results = (ctypes.c_void_p * len(self.outputs))()
        slow.onnx_run(self._handle, count, names, handles, len(results), results)
        return {port.name: wrap(result) for port, result in zip(self.outputs, results)}  # noqa: B905

    def _input(self, name: str, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            return values
        given, wanted = tensor(values), self._dtypes.get(name)
        would_round = given.dtype == "float32" and getattr(wanted, "kind", "f") != "f"
        return given if would_round or hasattr(values, "dtype") else tensor(values, wanted)

    @property
    def rewrites(self) -> dict[str, int]:
        """How often each kind of fused operation was recognised in the last call."""
        counts = {kind: quick.onnx_rewrites(self._handle, kind.encode()) for kind in _REWRITES}
        return {kind: count for kind, count in counts.items() if count}

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<ggml_rs.onnx.Model ({inputs}) -> ({outputs})>"


def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    quantize: str | None = None,
    rewrites: bool = True,
) -> Model:
    """Reads a model from its path or its bytes. The error lists everything in it that ggml lacks.

    `quantize` names a type for the weights of matrix products: "int8", which is the fastest for many tokens, or one of
    ggml's such as "q4_0". With `rewrites`, attention, norms and the like are recognised in their pieces, which is faster.
    """
    name = None if quantize is None else _types.NAMES[_types.type_number(quantize)].encode()
    if isinstance(model, (bytes, bytearray, memoryview)):
        data = bytes(model)
        return Model(Handle("onnx", slow.onnx_load_bytes(data, len(data), name, rewrites)))
    return Model(Handle("onnx", slow.onnx_load(encoded_path(model), name, rewrites)))
