"""What a function can read besides its inputs: its closure, its globals, `self`, and the objects among its arguments."""

from __future__ import annotations

import argparse
import collections
import dis
import functools
import io
import sys
import sysconfig
import threading
import types
import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import quick
from ._metadata import Metadata
from ._tensor import Tensor
from ._trees import refill
from ._weights import Weights
from .optim import Optimizer

# Looking inside each item of a larger container would slow every call down, so only the items' identities count.
MOST_ITEMS = 4096
_VALUES: tuple[type, ...] = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque, collections.ChainMap, types.MappingProxyType)
_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "__dict__"}
_STANDARD_FOLDER = sysconfig.get_path("stdlib")

if TYPE_CHECKING:
    # What an object holds, what else tells it from another, and how to undo later changes.
    Look = tuple[list[tuple[Any, Any]], Any, Callable[[], object] | None]
_NOTHING: Look = [], None, None


@functools.cache
def _is_library(module: str | None) -> bool:
    """Whether a module is one whose globals and objects hold nothing of a model."""
    if module == "__main__":
        return False
    found = sys.modules.get(module or "")
    path = getattr(found, "__file__", None) or ""
    is_standard = found is not None and "-packages" not in path and (not path or path.startswith(_STANDARD_FOLDER))
    return is_standard or (module or "").partition(".")[0] in ("ggml_rs", "numpy")


@functools.cache
def _names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that some code uses, and all that may be the names of attributes."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    used = {each.argval for each in dis.get_instructions(code) if each.opname.endswith(("_GLOBAL", "_NAME"))}
    return tuple(sorted(used.union(*(each[0] for each in inner)))), frozenset(code.co_names).union(
        *(each[1] for each in inner)
    )


@functools.cache
def _uses_in(code: types.CodeType) -> frozenset[tuple[str, bool]]:
    """Each name that some code loads, and whether it then only takes that object's `append`."""
    uses = set().union(*(_uses_in(each) for each in code.co_consts if isinstance(each, types.CodeType)))
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for step, following in zip(steps, steps[1:]):  # noqa: B905, RUF007
        if "LOAD_" in step.opname and step.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
            *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
            appends = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval == "append"
            uses |= {(name, False) for name in earlier} | {(last, appends)}
    return frozenset(uses)


class Holder:
    """An object that holds others, as it was when it was looked at."""

    __slots__ = ("contents", "name", "restore", "tokens", "value")

    def __init__(
        self, value: Any, name: str, contents: list[Any], tokens: Any, restore: Callable[[], object] | None
    ) -> None:
        self.value, self.name, self.contents, self.tokens, self.restore = value, name, contents, tokens, restore


def token(value: Any) -> Any:
    """Equal for values that give the same results. For any other object it is its id, so that must be kept alive."""
    return _token_for(type(value))(value)  # type: ignore[arg-type]


@functools.lru_cache(1024)
def _token_for(kind: type) -> Callable[[Any], Any]:
    if issubclass(kind, (float, np.floating)):
        return lambda value: (kind, repr(value))
    if kind is tuple:
        return lambda value: tuple(map(token, value)) if len(value) <= MOST_ITEMS else id(value)
    return (lambda value: (kind, value)) if issubclass(kind, _VALUES) else id


def _put_back(tensor: Tensor, handle: Any, type_number: int) -> None:
    tensor._handle, tensor._type = handle, type_number


class Reach:
    """A look at all that can be reached from some roots. Of objects, only attributes that some code names are followed."""

    def __init__(self, roots: Iterable[tuple[str, Any]], names: set[str], ignored: Container[int] = ()) -> None:
        """`names` are those of attributes, and grows with the code that is found. `ignored` objects count as empty."""
        self.names, self.roots = names, list(roots)
        self.codes: list[types.CodeType] = []
        known = -1
        while len(names) > known:
            known, pending = len(names), self.roots[::-1]
            self.holders: dict[int, Holder] = {}
            while pending:
                name, value = pending.pop()
                if (look := _way_to_look(type(value))) is not None and id(value) not in self.holders:  # type: ignore[arg-type]
                    items, own, restore = _NOTHING if id(value) in ignored else look(self, value, name)
                    tokens = own, *[(key, token(each)) for key, each in items]
                    self.holders[id(value)] = Holder(value, name, [each for _, each in items], tokens, restore)
                    pending += [(key if type(key) is str else name, each) for key, each in items]

    def _attributes(self, attributes: Any) -> list[tuple[str, Any]]:
        takes_all = not self.names.isdisjoint(_ANY_ATTRIBUTE)
        return [
            item
            for item in attributes.items()
            if takes_all or item[0] in self.names or (item[0].startswith("__") and callable(item[1]))
        ]

    def _look_at_tensor(self, value: Tensor, _: str) -> Look:
        return [(0, value._handle)], None, functools.partial(_put_back, value, value._handle, value._type)

    def _look_at_weights(self, value: Weights, _: str) -> Look:
        metadata = value._model.metadata
        return [], (value._model.changes, Tensor._writes_to_entries, 0 if metadata is None else metadata._changes), None

    def _look_at_array(self, value: Any, _: str) -> Look:
        is_plain = value.flags.c_contiguous and value.dtype.kind in "biuf"
        return [], (value.shape, value.dtype, zlib.crc32(value.data if is_plain else value.tobytes())), None

    def _look_at_optimizer(self, value: Optimizer, _: str) -> Look:
        return self._attributes(vars(value)), value.steps if "steps" in self.names else None, None

    def _look_at_wrapper(self, value: Any, _: str) -> Look:
        parts = ("__self__", "__func__", "fget", "func", "args", "keywords")
        return [(part.strip("_"), getattr(value, part)) for part in parts if hasattr(value, part)], None, None

    def _look_at_namespace(self, value: Any, _: str) -> Look:
        if _is_library(value.__module__ if isinstance(value, type) else value.__name__):
            return _NOTHING
        if isinstance(value, type):
            return [*self._attributes(vars(value)), *enumerate(value.__bases__)], None, None
        # Even where some code takes any attribute, all of a module would lead on to the whole program.
        return [item for item in vars(value).items() if item[0] in self.names], None, None

    def _look_at_container(self, value: Any, name: str) -> Look:
        is_mapping = isinstance(value, Mapping)
        if len(value) > MOST_ITEMS:
            # The last of the three keeps the items alive, so that no others get their ids.
            kept = [*value, *value.values()] if is_mapping else list(value)
            return [], tuple(map(id, kept)), kept.copy
        items = list(value.items() if is_mapping else enumerate(value))
        can_change = isinstance(value, (dict, list, collections.deque))
        restore = functools.partial(refill, value, items) if can_change else None
        if type(value).__module__ == "builtins":
            return items, None, restore
        attributes, _, restore_attributes = self._look_at_object(value, name)
        return [*items, *attributes], None, lambda: [each() for each in (restore, restore_attributes) if each]

    def _look_at_function(self, function: Any, _: str) -> Look:
        if _is_library(function.__globals__.get("__name__")):
            return [("function", getattr(function, "__wrapped__", None))], None, None
        used, attributes = _names_in(function.__code__)
        self.names |= attributes
        self.codes.append(function.__code__)
        own = {name: function.__globals__[name] for name in used if name in function.__globals__}
        imported = [(name, sys.modules[name]) for name in used if name not in own and name in sys.modules]
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())  # noqa: B905
        return (
            [
                *own.items(),
                *cells,
                *imported,
                *self._attributes(vars(function)),
                (0, function.__defaults__),
                (1, function.__kwdefaults__),
            ],
            None,
            lambda: function.__globals__.update(own),
        )

    def _look_at_cell(self, cell: Any, name: str) -> Look:
        try:
            contents = cell.cell_contents
        except ValueError:
            return [], None, None
        return [(name, contents)], None, lambda: setattr(cell, "cell_contents", contents)

    def _look_at_object(self, value: Any, _: str) -> Look:
        slots = (
            [name for name in self.names if isinstance(getattr(type(value), name, None), types.MemberDescriptorType)]
            if hasattr(value, "__slots__")
            else []
        )
        in_slots = [(name, getattr(value, name)) for name in sorted(slots) if hasattr(value, name)]
        own = getattr(value, "__dict__", {})
        saved = list(own.items())
        # The standard library's wrappers, such as UserDict, hold their items there.
        wrapped = (
            [("data", own["data"])]
            if "data" in own and isinstance(value, (collections.UserDict, collections.UserList))
            else []
        )

        def restore() -> None:
            own.clear()
            own.update(saved)
            for name, each in in_slots:
                object.__setattr__(value, name, each)

        return [*self._attributes(own), *wrapped, *in_slots, (0, type(value))], None, restore

    def forget(self, ignored: Container[int]) -> None:
        """Makes it what it would have been with these `ignored`."""
        kept: dict[int, Holder] = {}
        pending = [each for _, each in self.roots[::-1]]
        while pending:
            if (key := id(pending.pop())) in self.holders and key not in kept:
                holder = self.holders[key]
                kept[key] = Holder(holder.value, holder.name, [], (None,), None) if key in ignored else holder
                pending.extend(kept[key].contents)
        self.holders = kept

    def only_appends_to(self, name: str) -> bool:
        uses = set().union(*map(_uses_in, self.codes))
        return (name, True) in uses and (name, False) not in uses

    def fingerprint(self) -> Hashable:
        """Equal as long as nothing has changed. Keep this object while it is in use."""
        return tuple(token(each) for _, each in self.roots), tuple(each.tokens for each in self.holders.values())

    def traced(self) -> str | None:
        """The name of something that holds a tensor without values."""
        for holder in self.holders.values():
            value = holder.value
            tensors = [each for _, each in value._walk()] if isinstance(value, Weights) else [value]
            if any(isinstance(each, Tensor) and quick.array_is_traced(each._handle) for each in tensors):
                return holder.name
        return None

    def undoing(self) -> Callable[[], None]:
        """A function that puts everything back as it is now."""
        models = [
            (each.value, [(name, entry, entry._handle) for name, entry in each.value._walk()])
            for each in self.holders.values()
            if isinstance(each.value, Weights)
        ]

        def undo() -> None:
            for holder in self.holders.values():
                if holder.restore is not None:
                    holder.restore()
            for weights, entries in models:
                for name in set(weights).difference(name for name, _, _ in entries):
                    del weights[name]
                for _, entry, handle in entries:
                    entry._handle = handle
                weights._insert([(name, entry) for name, entry, _ in entries])

        return undo


_WAYS: list[tuple[Any, Callable[[Reach, Any, str], Look] | None]] = [
    (_VALUES, None),
    (Tensor, Reach._look_at_tensor),
    (Weights, Reach._look_at_weights),
    (Metadata, lambda _, value, __: ([], value._changes, None)),
    (np.ndarray, Reach._look_at_array),
    (_CONTAINERS, Reach._look_at_container),
    (Optimizer, Reach._look_at_optimizer),
    (io.IOBase, None),
    # Nothing shows how far it has come, so it always counts as changed.
    (Iterator, lambda *_: ([], object(), None)),
    (types.FunctionType, Reach._look_at_function),
    (types.CellType, Reach._look_at_cell),
    ((types.MethodType, staticmethod, classmethod, property, functools.partial), Reach._look_at_wrapper),
    ((type, types.ModuleType), Reach._look_at_namespace),
    ((collections.UserDict, collections.UserList, threading.local), Reach._look_at_object),
    ((types.SimpleNamespace, argparse.Namespace), Reach._look_at_object),
]


@functools.lru_cache(1024)
def _way_to_look(kind: type) -> Callable[[Reach, Any, str], Look] | None:
    """`None` for what holds nothing that could change."""
    for kinds, way in _WAYS:
        if issubclass(kind, kinds):
            return way
    return None if _is_library(kind.__module__) else Reach._look_at_object
