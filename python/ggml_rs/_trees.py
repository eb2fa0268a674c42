"""Tensors inside lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ._tensor import Tensor, as_tensor


def fields_of(value: Any) -> dict[str, Any] | None:
    """`None` unless `value` is an instance of a dataclass."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return None
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def mapped(tree: Any, change: Callable[[Tensor], Any]) -> Any:
    """A copy of `tree` in which each tensor or array is changed."""
    if isinstance(tree, (Tensor, np.ndarray)):
        return change(as_tensor(tree))
    if isinstance(tree, dict):
        return {key: mapped(each, change) for key, each in tree.items()}
    if isinstance(tree, (list, tuple)):
        return getattr(tree, "_make", type(tree))(mapped(each, change) for each in tree)
    if fields := fields_of(tree):
        tree = copy.copy(tree)
        for name, each in fields.items():
            # The class may be frozen.
            object.__setattr__(tree, name, mapped(each, change))
    return tree


def tensors_in(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(tree, found.append)
    return found
