"""The functions of each element."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import ArrayLike

from . import _prototypes as c
from ._library import Function
from ._tensor import Tensor, as_tensor, combine


def titled(function: Function, name: str, doc: str) -> Function:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def unary(name: str, doc: str, own: str = "") -> Callable[[ArrayLike], Tensor]:
    number = getattr(c, f"GGML_RS_UNARY_{(own or name).upper()}")

    def function(x: ArrayLike) -> Tensor:
        return as_tensor(x)._unary(number)

    return titled(function, name, doc)


abs = unary("abs", "The magnitude.")
sign = unary("sign", "-1, 0 or 1.")
square = unary("square", "x * x")
sqrt = unary("sqrt", "The square root.")
exp = unary("exp", "e to the power of x.")
expm1 = unary("expm1", "exp(x) - 1, which is exact near 0.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), which is exact near 0.")
sin = unary("sin", "The sine.")
cos = unary("cos", "The cosine.")
tan = unary("tan", "The tangent.")
arcsin = unary("arcsin", "The inverse of the sine.", "asin")
arccos = unary("arccos", "The inverse of the cosine.", "acos")
arctan = unary("arctan", "The inverse of the tangent.", "atan")
sinh = unary("sinh", "The hyperbolic sine.")
cosh = unary("cosh", "The hyperbolic cosine.")
tanh = unary("tanh", "The hyperbolic tangent.")
arcsinh = unary("arcsinh", "The inverse of sinh.", "asinh")
arccosh = unary("arccosh", "The inverse of cosh.", "acosh")
arctanh = unary("arctanh", "The inverse of tanh.", "atanh")
erf = unary("erf", "The error function.")
floor = unary("floor", "The nearest whole number that is not above x.")
ceil = unary("ceil", "The nearest whole number that is not below x.")
round = unary("round", "The nearest whole number, and of two the even one.")
trunc = unary("trunc", "The whole part.")
isnan = unary("isnan", "Whether x is NaN.", "is_nan")
isinf = unary("isinf", "Whether x is an infinity.", "is_inf")


def isfinite(x: ArrayLike) -> Tensor:
    return ~(isnan(x := as_tensor(x).copy()) | isinf(x))


def maximum(x: ArrayLike, y: ArrayLike) -> Tensor:
    return combine(c.GGML_RS_BINARY_MAXIMUM, x, y)


def minimum(x: ArrayLike, y: ArrayLike) -> Tensor:
    return combine(c.GGML_RS_BINARY_MINIMUM, x, y)


def arctan2(y: ArrayLike, x: ArrayLike) -> Tensor:
    """The angle of the point (x, y)."""
    return combine(c.GGML_RS_BINARY_ATAN2, y, x)
