"""Graphs that are built once and run many times."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Container, Hashable
from ctypes import c_void_p
from typing import Any, cast

import numpy as np

from ._library import Error, Function, Handle, counted_handles, quick, slow, this_thread
from ._reach import Reach, token
from ._tensor import Tensor, around, as_tensor, tensor, wrap
from ._trees import items_of, mapped, refill, tensors_in

# Each graph holds its working memory, so only those that were used last are kept.
KEPT_GRAPHS = 8
_ANY = tensor(0)


class _Arguments:
    """Those of one call, taken apart."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.objects: list[Any] = []
        """Each tensor, array and container that can change, once."""
        self.inputs: list[Tensor] = []
        self.others: list[tuple[str, Any]] = []
        self._places: dict[int, int] = {}
        self.signature = self._visit(tree, "an argument")

    def _visit(self, value: Any, name: str) -> Hashable:
        if id(value) in self._places:
            return self._places[id(value)]
        is_input, items = isinstance(value, (Tensor, np.ndarray)), items_of(value)
        if not is_input and items is None:
            self.others.append((name, value))
            return None
        if not isinstance(value, tuple):
            self._places[id(value)] = len(self.objects)
            self.objects.append(value)
        if items is not None and type(value) not in (list, tuple, dict):
            self.others += [(name, type(value)), *_own_attributes(value).items()]
        if items is not None:
            return type(value), *(
                (key, self._visit(each, key if isinstance(key, str) else name)) for key, each in items
            )
        self.inputs.append(made := as_tensor(value))
        return made._type, made.shape


def _own_attributes(value: Any) -> dict[str, Any]:
    """Those that a subclass of a list or a dict has beside its items."""
    is_container = isinstance(value, (list, tuple, dict)) and not dataclasses.is_dataclass(value)
    return dict(getattr(value, "__dict__", {})) if is_container else {}


class _ArrayStandIn(Tensor):
    """It stands for an array of NumPy, which `+=` changes in place."""

    __slots__ = ()

    def _after_operator(self, result: Tensor) -> Tensor:
        self[...] = result
        return self


def _contents(value: Any) -> Any:
    """It stays equal while a tensor or a container is unchanged, as long as what it held is alive."""
    return (
        id(value._handle) if isinstance(value, Tensor) else [(key, token(each)) for key, each in items_of(value) or []]
    )


class _Graph:
    def __init__(self, function: Callable[..., Any], arguments: _Arguments, reached: Container[int]) -> None:
        # A container that the function also reaches in another way must be one object, so it is lent and then put back.
        lent = {
            id(each): (each, items)
            for each in arguments.objects
            if id(each) in reached and (items := items_of(each)) is not None
        }
        # The first stand-in begins the trace, which a function without inputs needs too.
        stand_ins = [wrap(quick.array_stand_in(each._handle)) for each in (_ANY, *arguments.inputs)]
        inputs = counted_handles(each._handle for each in stand_ins)
        this_thread.is_tracing = True
        try:
            self._trace(function, arguments, stand_ins[1:], lent)
        except BaseException:
            with contextlib.suppress(Error):
                Handle("graph", quick.graph_new(*inputs, 0, None))
            raise
        finally:
            this_thread.is_tracing = False
            for container, items in lent.values():
                refill(container, items)
        self.handle = Handle("graph", slow.graph_new(*inputs, *counted_handles(each._handle for each in self.outputs)))
        self.lock = threading.RLock()

    def _trace(
        self, function: Callable[..., Any], arguments: _Arguments, stand_ins: list[Tensor], lent: Container[int]
    ) -> None:
        known: dict[int, Any] = {}
        unused = iter(stand_ins)
        positional, named = mapped(arguments.tree, lambda _: next(unused), known, lent)
        self.twins = [known[id(each)] for each in arguments.objects]
        for twin, given in zip(self.twins, arguments.objects):  # noqa: B905
            if isinstance(given, np.ndarray):
                twin.__class__ = _ArrayStandIn
        attributes = [_own_attributes(each) for each in self.twins]
        before = [(_contents(each), items_of(each), getattr(each, "_handle", None)) for each in self.twins]
        self.results = function(*positional, **named)

        for twin, old in zip(self.twins, attributes):  # noqa: B905
            if _contents(_own_attributes(twin)) != _contents(old):
                raise Error(
                    f"a compiled function can change the items of a {type(twin).__name__}, but not its attributes"
                )

        # What the function did to its arguments is done to the caller's after each run.
        self.changes = [
            (place, around(twin._handle) if isinstance(twin, Tensor) else items_of(twin))
            for place, twin in enumerate(self.twins)
            if _contents(twin) != before[place][0]
        ]
        given = {id(twin): twin for twin in self.twins}
        self.outputs: list[Tensor] = []

        def output(each: Tensor) -> Tensor:
            self.outputs.append(around(each._handle))
            return self.outputs[-1]

        self.results, self.changes = mapped((self.results, self.changes), output, given)
        others = [
            each
            for each in _Arguments((self.results, self.changes)).others
            if not any(each[1] is own for _, own in arguments.others)
        ]
        if name := Reach(others, {"vars"}).traced():
            raise Error(
                f"a compiled function can return tensors in lists, tuples, dicts and dataclasses, but not in {name!r} of another object"
            )

    def run(self, arguments: _Arguments) -> Any:
        addresses = (c_void_p * len(self.outputs))()
        with self.lock:
            slow.graph_run(
                self.handle,
                *counted_handles(each._handle for each in (_ANY, *arguments.inputs)),
                len(addresses),
                addresses,
            )
        known = {id(own): wrap(address) for own, address in zip(self.outputs, addresses)}  # noqa: B905
        inputs = iter(arguments.inputs)
        for twin, given in zip(self.twins, arguments.objects):  # noqa: B905
            known[id(twin)] = next(inputs) if isinstance(twin, Tensor) else given
        for place, change in self.changes:
            _write_back(arguments.objects[place], known[id(self.twins[place])], mapped(change, as_tensor, known))
        return mapped(self.results, as_tensor, known)


def _write_back(given: Any, as_input: Any, change: Any) -> None:
    if not isinstance(change, Tensor):
        refill(given, change)
    elif as_input.is_parameter:
        as_input.assign(change)
    else:
        as_input._handle, as_input._type = change._handle, change._type
        Tensor._writes_to_entries += as_input._is_entry
        if isinstance(given, np.ndarray):
            # The elements that are unchanged keep the precision that float32 lacks.
            new = change.numpy()
            np.copyto(given, new, casting="unsafe", where=new != given.astype(new.dtype))


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.graphs: dict[Hashable, tuple[_Graph, Reach]] = {}
        self.attributes: set[str] = set()
        self.logs: dict[int, Any] = {}
        """The lists that the function only adds notes to. They are taken not to matter to its results."""

    def __call__(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        arguments = _Arguments((positional, named))
        reach = Reach([("the function", self.function), *arguments.others], self.attributes, self.logs)
        key = self._key(arguments, reach)
        graph, _ = self.graphs.pop(key, (None, None))
        is_lasting = True
        if graph is None:
            graph, is_lasting = self._build(arguments, reach)
            key = self._key(arguments, reach)
        if is_lasting:
            self.graphs[key] = graph, reach
        for oldest in list(self.graphs)[:-KEPT_GRAPHS]:
            self.graphs.pop(oldest, None)
        return graph.run(arguments)

    def _key(self, arguments: _Arguments, reach: Reach) -> Hashable:
        # A child of fork builds its own graphs, since a thread of its parent may have been running one.
        return os.getpid(), arguments.signature, reach.fingerprint()

    def _build(self, arguments: _Arguments, before: Reach) -> tuple[_Graph, bool]:
        """The graph, and whether it may run again: not if the function has changed what it reads."""
        undo = before.undoing()
        try:
            graph = _Graph(self.function, arguments, before.holders)
        finally:
            after = Reach(before.roots, self.attributes)
            if name := after.traced():
                undo()
        if name:
            raise Error(
                f"a compiled function cannot keep a result in {name!r}, since that would happen only when its graph is "
                "built. Return it, or put it into a list or dict that is an argument. For keys and values there is nn.Cache"
            )
        # Those in a container that was lent have been replaced there, and so are reached as the stand-ins.
        held = {id(each) for own in arguments.objects if id(own) in before.holders for _, each in items_of(own) or []}
        written = {id(arguments.objects[place]) for place, change in graph.changes if isinstance(change, Tensor)}
        if twice := [before.holders[key].name for key in written - held if key in before.holders]:
            raise Error(f"a compiled function cannot write into an argument that it also reaches as {twice[0]!r}")
        for key, old in before.holders.items():
            new = after.holders.get(key, old)
            has_grown = (
                isinstance(old.value, list)
                and key not in self.logs
                and len(new.tokens) > len(old.tokens)
                and new.tokens[: len(old.tokens)] == old.tokens
            )
            if has_grown and not tensors_in(old.value) and after.only_appends_to(old.name):
                self.logs[key] = old.value
        before.forget(self.logs)
        after.forget(self.logs)
        return graph, before.fingerprint() == after.fingerprint()


def compile(function: Function) -> Function:
    """Makes a function build its graph once for each set of shapes, and from then on only run that.

    Tensors and arrays among the arguments, also in lists, tuples, dicts and dataclasses, are the inputs, and what the
    function does to those containers is done to the caller's. The graph is built anew when anything else that the function
    reads has changed, such as a number, Weights, a global or an attribute of `self`. Parameters show their latest values.

    The function cannot read values that depend on its inputs or on parameters, nor store them anywhere but in its
    arguments. Its results are computed at once, and asking for a gradient through them is an error.
    """
    state = _Compiled(function)

    @functools.wraps(function)
    def compiled(*positional: Any, **named: Any) -> Any:
        # Inside another compiled function, it becomes part of that one's graph.
        return function(*positional, **named) if this_thread.is_tracing else state(positional, named)

    return cast(Function, compiled)
