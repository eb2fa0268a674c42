"""Tensors inside lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import collections
import copy
import dataclasses
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from ._tensor import Tensor, as_tensor


def items_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and contents of a list, a tuple, a dict or an instance of a dataclass, and otherwise `None`."""
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, dict):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        return list({**dict(fields), **getattr(value, "__dict__", {})}.items())
    return None


def refill(container: Any, items: list[tuple[Any, Any]]) -> None:
    if isinstance(container, (list, collections.deque)):
        container.clear()
        container.extend(each for _, each in items)
    elif isinstance(container, dict):
        container.clear()
        container.update(items)
    else:
        for name, each in items:
            # The class may be frozen.
            object.__setattr__(container, name, each)


def mapped(
    tree: Any, change: Callable[[Tensor], Any], known: dict[int, Any] | None = None, reused: Container[int] = ()
) -> Any:
    """A copy of `tree` in which each tensor or array is changed. `known` has what has become of each object, by its id.

    The containers whose ids are in `reused` are changed themselves.
    """
    known = {} if known is None else known
    if id(tree) in known:
        return known[id(tree)]
    if isinstance(tree, (Tensor, np.ndarray)):
        known[id(tree)] = change(as_tensor(tree))
    elif (items := items_of(tree)) is None:
        return tree
    elif isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))(mapped(each, change, known, reused) for each in tree)
    else:
        known[id(tree)] = tree if id(tree) in reused else copy.copy(tree)
        refill(known[id(tree)], [(key, mapped(each, change, known, reused)) for key, each in items])
    return known[id(tree)]


def tensors_in(tree: Any) -> list[Tensor]:
    """Also those of Weights and other mappings."""
    if isinstance(tree, Tensor):
        return [tree]
    items = tree.items() if isinstance(tree, Mapping) else items_of(tree) or []
    return [found for _, each in items for found in tensors_in(each)]
