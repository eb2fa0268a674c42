"""The metadata of a file of weights."""

from __future__ import annotations

import json
from collections.abc import Iterator, MutableMapping
from ctypes import byref, c_int
from typing import Any

import numpy as np

from . import _prototypes as c
from ._library import Error, Handle, quick


def encoded_name(name: str) -> bytes:
    if not isinstance(name, str) or "\0" in name:
        raise Error(f"the name {name!r} must be text without a zero byte")
    return name.encode(errors="surrogatepass")


class Metadata(MutableMapping[str, Any]):
    """A mapping from keys to text, booleans, numbers, or lists of one of those. A list that is read is a copy.

    In a GGUF, a key keeps its type if the new value fits that. A new integer is uint32, a list of them int32, and a float
    float32, unless it is given as one of NumPy's types. Safetensors holds only text, and so gets anything else as JSON.
    """

    __module__ = "ggml_rs"

    def __init__(self) -> None:
        self._handle, self._changes = Handle("checkpoint", quick.checkpoint_new()), 0

    def __getitem__(self, key: str) -> Any:
        if (text := quick.checkpoint_metadata(self._handle, encoded_name(key), None)) is None:
            raise KeyError(key)
        return json.loads(text)

    def __setitem__(self, key: str, value: Any) -> None:
        item_type = -1
        if isinstance(value, (np.ndarray, np.generic)):
            item_type, value = getattr(c, f"GGUF_TYPE_{value.dtype.name.upper()}", -1), value.tolist()
        try:
            text = json.dumps([None] if value is None else value, allow_nan=False, default=np.generic.item)
        except (TypeError, ValueError) as error:
            raise Error(
                f"the metadata {key!r} must be text, a boolean, a finite number or a list of one of those: {error}"
            ) from None
        quick.checkpoint_set_metadata(self._handle, encoded_name(key), text.encode(), item_type)
        self._changes += 1

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        quick.checkpoint_set_metadata(self._handle, encoded_name(key), b"null", -1)
        self._changes += 1

    def __iter__(self) -> Iterator[str]:
        keys: list[str] = json.loads(quick.checkpoint_metadata(self._handle, None, None))
        return iter(keys)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        shown = (
            f"    {key!r}: {text if len(text := repr(value)) < 80 else text[:77] + '...'},\n"
            for key, value in self.items()
        )
        return "Metadata({\n" + "".join(shown) + "})"

    def _typed_items(self) -> list[tuple[bytes, bytes, int]]:
        item_type = c_int()
        texts = (
            (key, quick.checkpoint_metadata(self._handle, key, byref(item_type))) for key in map(encoded_name, self)
        )
        return [(key, text, item_type.value) for key, text in texts]

    def __reduce__(self) -> tuple[Any, ...]:
        return Metadata, (), self._typed_items()

    def __deepcopy__(self, _: Any) -> Metadata:
        copy = Metadata()
        quick.checkpoint_copy_metadata(copy._handle, self._handle)
        return copy

    def __setstate__(self, typed_items: list[tuple[bytes, bytes, int]]) -> None:
        for item in typed_items:
            quick.checkpoint_set_metadata(self._handle, *item)
        self._changes += 1

    def update(self, other: Any = (), /, **more: Any) -> None:
        """The values of other Metadata keep their types."""
        if isinstance(other, Metadata):
            self.__setstate__(other._typed_items())
        super().update(() if isinstance(other, Metadata) else other, **more)
