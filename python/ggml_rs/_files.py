"""Loading and saving weights."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

from . import _prototypes as c
from . import _types
from ._devices import device_named
from ._library import Error, Handle, quick, slow
from ._tensor import wrap
from ._weights import Weights


def encoded_path(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(path):
        raise Error(f"{path!r} is not a path")
    return os.fsencode(path)


def load(
    path: str | os.PathLike[str],
    *,
    quantize: Any = None,
    device: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Weights:
    """Reads a GGUF file, a safetensors file, a shard or the index of either, or a folder of transformers, PEFT or diffusers.

    `quantize` is a type such as "q8_0" that each float matrix is converted to. `progress(done, total)` is called with the
    bytes so far, after each tensor.
    """
    raised: list[BaseException] = []

    def report(done: int, total: int, _: Any) -> bool:
        try:
            if progress is not None:
                progress(done, total)
        except BaseException as exception:  # noqa: BLE001
            raised.append(exception)
        return bool(raised)

    dtype = None if quantize is None else _types.NAMES[_types.type_number(quantize)].encode()
    callback = None if progress is None else c.ggml_rs_progress_callback(report)
    try:
        address = slow.checkpoint_load_reporting(
            encoded_path(path), dtype, None if device is None else device_named(device), callback, None
        )
    finally:
        if raised:
            raise raised.pop() from None
    handle = Handle("checkpoint", address)
    names = itertools.takewhile(
        lambda name: name is not None, (quick.checkpoint_name(handle, index) for index in itertools.count())
    )
    weights = Weights({name.decode(): wrap(quick.checkpoint_array(handle, name)) for name in names})
    quick.checkpoint_copy_metadata(weights.metadata._handle, handle)
    return weights


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, Any], *, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes GGUF if the path ends in .gguf, and otherwise safetensors. An earlier file stays until the new one is whole.

    The file gets the metadata of `tensors`, if they are Weights, and the items of `metadata`.
    """
    weights = tensors if isinstance(tensors, Weights) and metadata is None else Weights(tensors)
    weights.metadata.update(metadata or {})
    slow.checkpoint_save(weights._checkpoint(), encoded_path(path))
