"""Tensors by name, and their files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from . import _types
from ._devices import device_named
from ._library import Error, Handle, quick, slow
from ._tensor import Tensor, as_tensor, wrap


def _encoded(name: str) -> bytes:
    if "\0" in name:
        raise Error(f"the name {name!r} holds a zero byte")
    return name.encode(errors="surrogatepass")


def encoded_path(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(path):
        raise Error(f"{path!r} is not a path")
    return os.fsencode(path)


def _holds_parts(values: Sequence[Any]) -> bool:
    """Whether a list is one of layers or tensors, rather than the numbers of one tensor."""
    return any(
        isinstance(each, (Mapping, Tensor)) or (isinstance(each, (list, tuple)) and _holds_parts(each))
        for each in values
    )


class _Checkpoint:
    """What a model's weights share with their parts."""

    def __init__(self, address: int) -> None:
        self.handle = Handle("checkpoint", address)
        self.changes = 0
        self.known: tuple[list[str], set[str]] | None = None

    def names_and_prefixes(self) -> tuple[list[str], set[str]]:
        if self.known is None:
            found = (quick.checkpoint_name(self.handle, index) for index in itertools.count())
            names = [name.decode() for name in itertools.takewhile(lambda name: name is not None, found)]
            self.known = names, {name[: end + 1] for name in names for end, letter in enumerate(name) if letter == "."}
        return self.known

    def set(self, name: str, array: Handle | None) -> None:
        quick.checkpoint_set_array(self.handle, _encoded(name), array)
        self.changes, self.known = self.changes + 1, None


class Weights(MutableMapping[str, Any]):
    """A mapping from names to tensors. The start of a name, up to a dot, gives that part of the model:

        weights["encoder.layer.0.dense.weight"]
        weights["encoder.layer"][0]["dense"]["weight"]    # the same tensor

    A part is a view, so assigning to it changes the whole. A mapping or a list of tensors that is assigned becomes a part.
    Iteration and `len` go by tensors, not by parts. A missing name raises Error, with the nearest names.
    """

    __module__ = "ggml_rs"

    def __init__(self, tensors: Mapping[str, Any] | None = None) -> None:
        self._all, self._prefix = _Checkpoint(quick.checkpoint_new()), ""
        self.update(tensors or {})

    @classmethod
    def _view(cls, checkpoint: _Checkpoint, prefix: str) -> Weights:
        view = object.__new__(cls)
        view._all, view._prefix = checkpoint, prefix
        return view

    def _has_tensor(self, name: object) -> bool:
        return bool(quick.checkpoint_has(self._all.handle, _encoded(f"{self._prefix}{name}")))

    def _has_part(self, name: object) -> bool:
        return f"{self._prefix}{name}." in self._all.names_and_prefixes()[1]

    def __contains__(self, name: object) -> bool:
        return self._has_tensor(name) or self._has_part(name)

    def __getitem__(self, name: str | int) -> Any:
        if not self._has_tensor(name) and self._has_part(name):
            return self._view(self._all, f"{self._prefix}{name}.")
        found = wrap(quick.checkpoint_array(self._all.handle, _encoded(f"{self._prefix}{name}")))
        found._is_entry = True
        return found

    def get(self, name: str | int, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def pop(self, name: str, *default: Any) -> Any:
        return default[0] if default and name not in self else super().pop(name)

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def __setitem__(self, name: str | int, value: Any) -> None:
        if isinstance(value, (list, tuple)) and _holds_parts(value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            self.update({f"{name}.{inner}": each for inner, each in value.items()})
        else:
            self._all.set(f"{self._prefix}{name}", as_tensor(value)._handle)

    def __delitem__(self, name: str | int) -> None:
        found = self[name]
        for each in [f"{name}.{inner}" for inner in found] if isinstance(found, Weights) else [name]:
            self._all.set(f"{self._prefix}{each}", None)

    def __iter__(self) -> Iterator[str]:
        names = self._all.names_and_prefixes()[0]
        return (name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return "Weights({\n" + "".join(f"    {name!r}: {t.dtype} {t.shape},\n" for name, t in self.items()) + "})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (dict(self),)


def checkpoint_of(tensors: Mapping[str, Any]) -> Handle:
    if not isinstance(tensors, Mapping):
        raise Error(f"expected a mapping from names to tensors, not a {type(tensors).__name__}")
    return (tensors if isinstance(tensors, Weights) and not tensors._prefix else Weights(tensors))._all.handle


def load(path: str | os.PathLike[str], *, quantize: Any = None, device: str | None = None) -> Weights:
    """Reads a GGUF file, a safetensors file, the index of a sharded checkpoint, or a folder as Hugging Face has them.

    `quantize` is a type such as "q8_0". Each float matrix whose rows are whole blocks of it is converted.
    """
    dtype = None if quantize is None else _types.NAMES[_types.type_number(quantize)].encode()
    address = slow.checkpoint_load(encoded_path(path), dtype, None if device is None else device_named(device))
    return Weights._view(_Checkpoint(address), "")


def save(path: str | os.PathLike[str], tensors: Mapping[str, Any]) -> None:
    """Writes GGUF if the path ends in .gguf, and otherwise safetensors. An earlier file stays until the new one is whole.

    Weights that were loaded from a GGUF keep its metadata.
    """
    slow.checkpoint_save(checkpoint_of(tensors), encoded_path(path))
