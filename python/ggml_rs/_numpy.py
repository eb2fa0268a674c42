"""What NumPy's own functions do with tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _tensor
from ._library import Error

# `array + tensor` arrives as a call of `np.add`. The second name is the tensor's method if it stands on the right.
_OPERATORS = {
    **{name: (f"__{own}__", f"__r{own}__") for name, own in (
        ("add", "add"), ("subtract", "sub"), ("multiply", "mul"), ("divide", "truediv"), ("true_divide", "truediv"),
        ("floor_divide", "floordiv"), ("remainder", "mod"), ("power", "pow"), ("matmul", "matmul"), ("bitwise_and", "and"),
        ("bitwise_or", "or"), ("bitwise_xor", "xor"), ("left_shift", "lshift"), ("right_shift", "rshift"),
    )},
    "less": ("__lt__", "__gt__"), "less_equal": ("__le__", "__ge__"), "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"), "equal": ("__eq__", "__eq__"), "not_equal": ("__ne__", "__ne__"),
}  # fmt: skip
_LOST_WRITE = "NumPy cannot write into a tensor; assign its result to the tensor, as in `x[...] = result`"


def apply_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if method == "__call__" and not named and ufunc.__name__ in _OPERATORS:
        is_right = not isinstance(inputs[0], _tensor.Tensor)
        return operator.methodcaller(_OPERATORS[ufunc.__name__][is_right], inputs[not is_right])(inputs[is_right])
    # This one writes even to an array that is read-only.
    if method == "at" and isinstance(inputs[0], _tensor.Tensor):
        raise Error(_LOST_WRITE)
    return on_arrays(getattr(ufunc, method), ufunc.__name__, inputs, named)


def _has_floats(result: Any) -> bool:
    if isinstance(result, (list, tuple)):
        return any(map(_has_floats, result))
    return isinstance(result, (np.ndarray, np.generic, float)) and np.asarray(result).dtype.kind in "fc"


def on_arrays(function: Callable[..., Any], name: str, positional: Any, named: dict[str, Any]) -> Any:
    """Calls `function` on copies of the tensors, unless that would lose a gradient or a write."""
    tensors: list[_tensor.Tensor] = []

    def copied(given: Any) -> Any:
        if isinstance(given, (list, tuple)):
            return type(given)(map(copied, given)) if type(given) in (list, tuple) else given
        if not isinstance(given, _tensor.Tensor):
            return given
        tensors.append(given)
        array = given.numpy()
        array.flags.writeable = False
        return array

    def refuse_lost_gradient() -> None:
        if any(each.needs_gradient for each in tensors):
            raise Error(
                f"no gradient flows through NumPy's {name}, and this tensor depends on a parameter; use the function of "
                "ggml_rs, or pass `x.numpy()` if you only want the values"
            )

    positional, named = copied(tuple(positional)), {key: copied(each) for key, each in named.items()}
    if _has_floats(named.get("out")):
        refuse_lost_gradient()
    try:
        result = function(*positional, **named)
    except ValueError as error:
        if "read-only" in str(error) or "writeable" in str(error).lower():
            raise Error(_LOST_WRITE) from None
        raise
    if _has_floats(result):
        refuse_lost_gradient()
    return result.copy() if isinstance(result, np.ndarray) and not result.flags.writeable else result
