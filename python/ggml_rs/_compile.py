"""Graphs that are built once and run many times."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable
from ctypes import c_void_p
from typing import Any, TypeVar, cast

from ._library import Error, Handle, counted_handles, quick, slow
from ._tensor import Tensor, as_tensor, wrap
from ._trees import fields_of, mapped, tensors_in
from ._weights import Weights

Function = TypeVar("Function", bound=Callable[..., Any])

# Each graph holds its working memory, so only those that were used last are kept.
KEPT_GRAPHS = 8


def _signature(tree: Any) -> tuple[Any, ...]:
    if isinstance(tree, Tensor):
        return Tensor, tree._type, tree.shape
    if isinstance(tree, Weights):
        return tree._all, tree._prefix, tree._all.changes
    if isinstance(tree, (dict, list, tuple)):
        return type(tree), *map(_signature, tree.items() if isinstance(tree, dict) else tree)
    if fields := fields_of(tree):
        return type(tree), _signature(fields)
    if not isinstance(tree, Hashable):
        raise Error(
            f"a compiled function could not tell when a {type(tree).__name__} changes; pass a dict or a dataclass"
        )
    return type(tree), tree


class _Graph:
    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        stand_ins = mapped(arguments, lambda example: wrap(quick.array_stand_in(example._handle)))
        self.results = mapped(function(*stand_ins[0], **stand_ins[1]), as_tensor)
        inputs, outputs = (counted_handles(t._handle for t in tensors_in(tree)) for tree in (stand_ins, self.results))
        self.handle, self.count = Handle("graph", slow.graph_new(*inputs, *outputs)), outputs[0]
        self.lock = threading.RLock()

    def run(self, arguments: Any) -> Any:
        addresses = (c_void_p * self.count)()
        with self.lock:
            slow.graph_run(
                self.handle, *counted_handles(t._handle for t in tensors_in(arguments)), self.count, addresses
            )
        outputs = iter([wrap(address) for address in addresses])
        return mapped(self.results, lambda _: next(outputs))


def compile(function: Function) -> Function:
    """Makes a function build its graph once for each set of shapes, and from then on only run that.

    Tensors and arrays among the arguments, also in lists, tuples, dicts and dataclasses, are the inputs. Other arguments,
    such as numbers and Weights, get a graph for each value. Whatever else the function reads, such as the attributes of
    `self`, is fixed when the graph is built, but parameters show their latest values. The function cannot read values that
    depend on its inputs. Its results are computed at once, and asking for a gradient through them is an error.
    """
    graphs: dict[Hashable, _Graph] = {}

    @functools.wraps(function)
    def compiled(*positional: Any, **named: Any) -> Any:
        arguments = mapped((positional, named), as_tensor)
        # A child of fork builds its own graphs, since a thread of its parent may have been running one.
        signature = os.getpid(), _signature(arguments)
        known = graphs.pop(signature, None)
        graph = graphs[signature] = known or _Graph(function, arguments)
        for oldest in list(graphs)[:-KEPT_GRAPHS]:
            graphs.pop(oldest, None)
        return graph.run(arguments)

    return cast(Function, compiled)
