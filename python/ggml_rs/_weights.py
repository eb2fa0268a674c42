"""Tensors by name."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from ._library import Error, Handle, quick
from ._metadata import Metadata, encoded_name
from ._tensor import Tensor, around, as_tensor


def _holds_parts(values: Sequence[Any]) -> bool:
    """Whether a list is one of layers or tensors, rather than the numbers of one tensor."""
    return any(
        isinstance(each, (Mapping, Tensor)) or (isinstance(each, (list, tuple)) and _holds_parts(each))
        for each in values
    )


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    """Each tensor gets an object of its own, so that a later write to either leaves the other alone."""
    if isinstance(value, (list, tuple)) and _holds_parts(value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for inner, each in value._walk() if isinstance(value, Weights) else value.items():
            yield from _flattened(f"{name}.{inner}", each)
    else:
        encoded_name(name)
        entry = around(as_tensor(value)._handle)
        entry._is_entry = True
        yield name, entry


class _Model:
    """What a model's weights share with their parts."""

    def __init__(self, whole: Weights) -> None:
        self.whole, self.changes = weakref.ref(whole), 0
        self.metadata: Metadata | None = None


class Weights(MutableMapping[str, Any]):
    """A mapping from names to tensors. The start of a name, up to a dot, gives that part of the model:

        weights["encoder.layer.0.dense.weight"]
        weights["encoder.layer"][0]["dense"]["weight"]    # the same tensor

    Parts behave as nested dicts do: assigning into one changes the whole, and one that is replaced or popped keeps its
    tensors. A mapping or a list of tensors that is assigned becomes a part. Iteration and `len` go by tensors, in the order
    of their names. A missing name raises Error, with the nearest names.
    """

    __module__ = "ggml_rs"

    def __init__(self, tensors: Mapping[str, Any] | None = None) -> None:
        if not isinstance(tensors, (Mapping, type(None))):
            raise Error(f"expected a mapping from names to tensors, not a {type(tensors).__name__}")
        self._tensors: dict[str, Tensor] = {}
        self._parts: dict[str, Weights] = {}
        self._model, self._prefix = _Model(self), ""
        for name, value in tensors._walk() if isinstance(tensors, Weights) else (tensors or {}).items():
            self._insert(list(_flattened(str(name), value)))
        if isinstance(tensors, Weights) and tensors._model.metadata is not None:
            quick.checkpoint_copy_metadata(self.metadata._handle, tensors.metadata._handle)

    @property
    def metadata(self) -> Metadata:
        """That of the file which was loaded, and of any that is saved. Every part has that of the whole."""
        if self._model.metadata is None:
            self._model.metadata = Metadata()
        return self._model.metadata

    def _find(self, name: object) -> tuple[Weights | None, str]:
        """The part that would hold a name, and what it is called there."""
        *path, last = str(name).split(".")
        part: Weights | None = self
        for step in path:
            part = part._parts.get(step) if part is not None else None
        return part, last

    def _made_part(self, path: list[str]) -> Weights:
        part = self
        for step in path:
            if step not in part._parts:
                new = part._parts[step] = Weights()
                new._model, new._prefix = self._model, f"{part._prefix}{step}."
            part = part._parts[step]
        return part

    def _insert(self, entries: list[tuple[str, Tensor]]) -> None:
        for name, entry in entries:
            *path, last = name.split(".")
            self._made_part(path)._tensors[last] = entry
        self._model.changes += 1

    def _walk(self) -> Iterator[tuple[str, Tensor]]:
        pending = [("", self)]
        while pending:
            prefix, part = pending.pop()
            yield from ((prefix + name, each) for name, each in part._tensors.items())
            pending.extend((f"{prefix}{name}.", inner) for name, inner in reversed(part._parts.items()))

    def _checkpoint(self) -> Handle:
        """The same tensors and metadata in the library's form."""
        handle = Handle("checkpoint", quick.checkpoint_new())
        for name, each in self._walk():
            quick.checkpoint_set_array(handle, encoded_name(name), each._handle)
        if self._model.metadata is not None:
            quick.checkpoint_copy_metadata(handle, self._model.metadata._handle)
        return handle

    def get(self, name: str | int, default: Any = None) -> Any:
        part, last = self._find(name)
        found = None if part is None else part._tensors.get(last)
        return found if found is not None else (part is not None and part._parts.get(last)) or default

    def __contains__(self, name: Any) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str | int) -> Any:
        if (found := self.get(name)) is not None:
            return found
        part, last = self._find(name)
        if part is not None and last in part._parts:
            return part._parts[last]
        # The library raises the error, with the nearest names.
        whole = self._model.whole()
        is_inside = whole is not None and whole.get(self._prefix[:-1]) is self
        searched, prefix = (whole, self._prefix) if whole is not None and is_inside else (self, "")
        return quick.checkpoint_array(searched._checkpoint(), encoded_name(f"{prefix}{name}"))

    def __setitem__(self, name: str | int, value: Any) -> None:
        # It is read first, since it may be the very part that it replaces, or lie inside that.
        entries, (part, last) = list(_flattened(str(name), value)), self._find(name)
        is_tensor = [each for each, _ in entries] == [str(name)]
        if part is not None and part._parts.get(last) is value:
            return
        # A file may have both "a" and "a.b", so a tensor that is there already is replaced alone.
        if part is not None and not (is_tensor and last in part._tensors):
            part._tensors.pop(last, None)
            part._parts.pop(last, None)
        if not entries:
            self._made_part(str(name).split("."))
        self._insert(entries)

    def __delitem__(self, name: str | int) -> None:
        found, (part, last) = self[name], self._find(name)
        if part is not None:
            del (part._parts if isinstance(found, Weights) else part._tensors)[last]
        self._model.changes += 1

    def pop(self, name: str, *default: Any) -> Any:
        return default[0] if default and name not in self else super().pop(name)

    def popitem(self) -> tuple[str, Any]:
        self._model.changes += 1
        while not self._tensors and self._parts:
            name, part = self._parts.popitem()
            if part._tensors or part._parts:
                self._parts[name] = part
                try:
                    inner, found = part.popitem()
                except KeyError:
                    continue
                return f"{name}.{inner}", found
        return self._tensors.popitem()

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def clear(self) -> None:
        self._tensors, self._parts = {}, {}
        self._model.changes += 1

    def copy(self) -> Weights:
        """Weights with the same tensors and metadata, whose names can change by themselves."""
        return Weights(self)

    __copy__ = copy

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name, _ in self._walk()))

    def __len__(self) -> int:
        return sum(1 for _ in self._walk())

    def __bool__(self) -> bool:
        return bool(self._tensors) or any(self._parts.values())

    def __repr__(self) -> str:
        return "Weights({\n" + "".join(f"    {name!r}: {t.dtype} {t.shape},\n" for name, t in self.items()) + "})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (dict(self._walk()),), {"metadata": self._model.metadata}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._model.metadata = state["metadata"]
