"""The tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_size_t, c_ssize_t
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _index, _types, capi
from . import _prototypes as c
from ._devices import device_named
from ._library import Error, Handle, counted, counted_handles, quick, slow

if TYPE_CHECKING:
    Axes = int | Sequence[int] | None


def _binary(function: int, *, reflected: bool = False) -> Callable[[Tensor, ArrayLike], Tensor]:
    def method(self: Tensor, other: ArrayLike) -> Tensor:
        # Beside floats, an integer need not fit in int32.
        a, b = self, as_tensor(float(other) if isinstance(other, int) and not self._is_integer else other)
        a, b = (b, a) if reflected else (a, b)
        return wrap(quick.array_binary(a._handle, function, b._handle))

    return method


def integers(given: Sequence[Any]) -> Sequence[Any]:
    """The numbers of `f(2, 3)` and of `f((2, 3))` alike."""
    return tuple(given[0]) if len(given) == 1 and isinstance(given[0], (tuple, list, np.ndarray)) else given


class Tensor:
    """A lazy array of up to four axes. Make one with `ggml_rs.tensor`.

    Operations check their operands at once, and compute nothing until values are asked for. Arithmetic is done in float32
    and gives float32; where NumPy would give integers it is refused. A comparison gives float32 ones and zeros.
    """

    __module__ = "ggml_rs"
    __slots__ = ("__weakref__", "_handle", "_is_entry", "_shape", "_type")
    # So that `array + tensor` gives a tensor.
    __array_priority__ = 1000

    _handle: Handle
    _is_entry: bool
    """Was taken from Weights, which would not see a change."""
    _shape: tuple[int, ...] | None
    _type: int

    def __init__(self, values: ArrayLike) -> None:
        made = tensor(values)
        self._handle, self._is_entry, self._shape, self._type = made._handle, False, None, made._type

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            lengths = (c_size_t * c.GGML_MAX_DIMS)()
            self._shape = tuple(lengths[: quick.array_shape(self._handle, lengths)])
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """NumPy's type, or where it has none ggml's name, such as "bf16" or "q8_0"."""
        return _types.IN_NUMPY.get(self._type, _types.NAMES[self._type])

    @property
    def _is_integer(self) -> bool:
        return _types.NAMES[self._type] in ("i8", "i16", "i32", "i64")

    # Values

    def numpy(self) -> NDArray[Any]:
        """Computes the values, and returns a copy. Types that NumPy lacks become float32."""
        if self._type not in _types.IN_NUMPY:
            return self.astype("f32").numpy()
        try:
            values = np.empty(self.shape, _types.IN_NUMPY[self._type])
        except MemoryError as error:
            raise Error(str(error)) from None
        slow.array_read(self._handle, values.ctypes.data, values.nbytes)
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the values of a tensor can only be copied")
        return np.asarray(self.numpy(), dtype)

    def __array_function__(self, function: Callable[..., Any], _: Any, positional: Any, named: Any) -> Any:
        """NumPy's own functions, such as `np.mean`, take tensors as arrays."""
        return function(*_as_arrays(positional), **{name: _as_arrays(each) for name, each in named.items()})

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise Error(f"a tensor of the shape {self.shape} is not one number")
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or not self._is_integer:
            raise TypeError("only an integer tensor without axes is an index")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        try:
            values = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        except Error:
            values = f"shape={self.shape}"
        return f"tensor({values}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        data = np.empty(capi.ggml_row_size(self._type, self.size), np.uint8)
        slow.array_read(self._handle, data.ctypes.data, data.nbytes)
        return _restore, (self._type, self.shape, data, self.is_parameter)

    def copy(self) -> Tensor:
        """The same values in an object of its own. Gradients flow through it."""
        return wrap(quick.array_astype(self._handle, self._type))

    def astype(self, dtype: Any) -> Tensor:
        """The values as one of NumPy's types, narrowed as by `ggml_rs.tensor`, or one of ggml's, such as "q8_0"."""
        if dtype in (bool, np.bool_, "bool"):
            return self._not_equal(0.0)
        return wrap(quick.array_astype(self._handle, _types.type_number(dtype)))

    def to(self, device: str) -> Tensor:
        """Computes the values, and returns a constant copy on a device. Work goes to the device that holds its weights."""
        return wrap(slow.array_to(self._handle, device_named(device)))

    def detach(self) -> Tensor:
        """Computes the values, and returns them as a constant that no gradient flows through."""
        return wrap(slow.array_detach(self._handle))

    @property
    def is_parameter(self) -> bool:
        return bool(quick.array_is_parameter(self._handle))

    # Shapes

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return wrap(quick.array_reshape(self._handle, *counted(c_ssize_t, integers(shape))))

    def flatten(self) -> Tensor:
        return self.reshape(-1)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """As in NumPy, it takes the new order of all axes, and by default reverses them. See also `swapaxes`."""
        order = integers(axes) or range(self.ndim)[::-1]
        return wrap(quick.array_permute(self._handle, *counted(c_ssize_t, order)))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def _axis(self, axis: int, added: int = 0) -> int:
        if not isinstance(axis, (int, np.integer)) or not -self.ndim - added <= axis < self.ndim + added:
            raise Error(f"a tensor of the shape {self.shape} has no axis {axis!r}")
        return axis % (self.ndim + added)

    def swapaxes(self, first: int, second: int) -> Tensor:
        order, first, second = list(range(self.ndim)), self._axis(first), self._axis(second)
        order[first], order[second] = second, first
        return self.transpose(order)

    def squeeze(self, axis: int | None = None) -> Tensor:
        if axis is None:
            return self.reshape([length for length in self.shape if length != 1])
        axis = self._axis(axis)
        if self.shape[axis] != 1:
            raise Error(f"axis {axis} of the shape {self.shape} cannot be squeezed out")
        return self.reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def __getitem__(self, key: Any) -> Tensor:
        return wrap(slow.array_slice(self._handle, *_index.indices(key, self.shape)))

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """Changes this object alone: tensors that were derived from it, or that it is a slice of, keep their values."""
        if self.is_parameter:
            raise Error("only an optimizer can change a parameter")
        if self._is_entry:
            raise Error("the weights would not see this change; change `weights[name].copy()`, and assign that")
        changed = quick.array_with_slice(self._handle, *_index.indices(key, self.shape), as_tensor(value)._handle)
        result = wrap(changed)
        self._handle, self._type = result._handle, result._type

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    # Arithmetic

    __add__, __radd__ = _binary(c.GGML_RS_BINARY_ADD), _binary(c.GGML_RS_BINARY_ADD, reflected=True)
    __sub__, __rsub__ = _binary(c.GGML_RS_BINARY_SUB), _binary(c.GGML_RS_BINARY_SUB, reflected=True)
    __mul__, __rmul__ = _binary(c.GGML_RS_BINARY_MUL), _binary(c.GGML_RS_BINARY_MUL, reflected=True)
    __truediv__, __rtruediv__ = _binary(c.GGML_RS_BINARY_DIV), _binary(c.GGML_RS_BINARY_DIV, reflected=True)
    __lt__, __le__ = _binary(c.GGML_RS_BINARY_LESS), _binary(c.GGML_RS_BINARY_LESS_EQUAL)
    __gt__, __ge__ = _binary(c.GGML_RS_BINARY_GREATER), _binary(c.GGML_RS_BINARY_GREATER_EQUAL)
    _equal, _not_equal = _binary(c.GGML_RS_BINARY_EQUAL), _binary(c.GGML_RS_BINARY_NOT_EQUAL)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._equal(other)  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._not_equal(other)  # type: ignore[arg-type]

    def _truth(self) -> Tensor:
        if self._is_integer:
            raise Error("ggml has no bitwise arithmetic: &, | and ~ combine comparisons, such as `mask != 0`")
        return self._not_equal(0.0)

    def __and__(self, other: ArrayLike) -> Tensor:
        return self._truth() * as_tensor(other)._truth()

    def __or__(self, other: ArrayLike) -> Tensor:
        return self._truth() + as_tensor(other)._truth() > 0

    def __invert__(self) -> Tensor:
        return 1.0 - self._truth()

    def _unary(self, function: int) -> Tensor:
        return wrap(quick.array_unary(self._handle, function))

    __pos__ = copy

    def __neg__(self) -> Tensor:
        return self._unary(c.GGML_RS_UNARY_NEG)

    def __abs__(self) -> Tensor:
        return self._unary(c.GGML_RS_UNARY_ABS)

    def __pow__(self, exponent: float) -> Tensor:
        if not isinstance(exponent, (int, float, np.number)):
            raise Error("ggml has powers only with a number as the exponent; write exp(y * log(x))")
        base = self.astype("f32") if isinstance(exponent, (float, np.floating)) else self
        return wrap(quick.array_pow(base._handle, float(exponent)))

    def __rpow__(self, base: float) -> Tensor:
        if not isinstance(base, (int, float, np.number)) or base <= 0:
            raise Error("ggml has powers with a tensor as the exponent only for a positive number as the base")
        if self._is_integer and isinstance(base, (int, np.integer)):
            raise Error("ggml has no integer arithmetic; make the base a float")
        return (self * math.log(base))._unary(c.GGML_RS_UNARY_EXP)

    def _lacking(self, other: object) -> Tensor:
        raise Error("ggml has no //, %, ^, << or >>; compute those with NumPy, or use floor")

    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __xor__ = __lshift__ = __rshift__ = _lacking
    __rand__, __ror__ = __and__, __or__

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return wrap(quick.array_matmul(self._handle, as_tensor(other)._handle))

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return as_tensor(other) @ self

    def clip(self, min: float | None = None, max: float | None = None) -> Tensor:
        low, high = -math.inf if min is None else min, math.inf if max is None else max
        values = self.astype("f32") if isinstance(min, float) or isinstance(max, float) else self
        return wrap(quick.array_clip(values._handle, low, high))

    # Reductions

    def _reduce(self, reduction: int, axis: Axes, keepdims: bool) -> Tensor:
        axes = range(self.ndim) if axis is None else integers([axis])
        return wrap(quick.array_reduce(self._handle, reduction, *counted(c_ssize_t, axes), keepdims))

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_SUM, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MEAN, axis, keepdims)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        variance = self._reduce(c.GGML_RS_REDUCTION_VAR, axis, keepdims)
        count = self.size // max(variance.size, 1)
        return variance * count / max(count - ddof, 0) if ddof else variance

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        return self.var(axis, ddof=ddof, keepdims=keepdims) ** 0.5

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._not_equal(0.0).sum(axis, keepdims=keepdims) > 0

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return ~self._equal(0.0).any(axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MAX, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MIN, axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first of the largest elements. NaN is passed over."""
        return self._reduce(c.GGML_RS_REDUCTION_ARGMAX, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first of the smallest elements. NaN is passed over."""
        return self._reduce(c.GGML_RS_REDUCTION_ARGMIN, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        return self.flatten().cumsum(0) if axis is None else wrap(quick.array_cumsum(self._handle, axis))

    def argsort(self, axis: int = -1) -> Tensor:
        return wrap(quick.array_argsort(self._handle, axis))


def _as_arrays(given: Any) -> Any:
    if isinstance(given, (list, tuple)):
        return type(given)(map(_as_arrays, given))
    return given.numpy() if isinstance(given, Tensor) else given


def wrap(address: Any) -> Tensor:
    """Takes over a reference that the library has returned."""
    result = object.__new__(Tensor)
    result._handle, result._is_entry, result._shape = Handle("array", address), False, None
    result._type = quick.array_type(result._handle)
    return result


def _holds_tensors(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    nested = (each for each in values if isinstance(each, (list, tuple))) if kinds & {list, tuple} else ()
    return Tensor in kinds or any(map(_holds_tensors, nested))


def _from_bytes(number: int, shape: Sequence[int], data: NDArray[Any]) -> Tensor:
    return wrap(quick.array_new(number, *counted(c_size_t, shape), data.ctypes.data, data.nbytes))


def tensor(values: ArrayLike, dtype: Any = None) -> Tensor:
    """A copy of an array, nested lists or a number. Float64 and booleans become float32, and integers int32."""
    if isinstance(values, Tensor):
        return values.copy() if dtype is None else values.astype(dtype)
    if isinstance(values, (list, tuple)) and _holds_tensors(values):
        # Through NumPy, they would lose their gradients.
        rows = counted_handles(as_tensor(each)[None]._handle for each in values)
        return tensor(wrap(quick.array_concatenate(*rows, 0)), dtype)
    wants_floats = dtype is not None and _types.type_number(dtype) == c.GGML_TYPE_F32
    number, array = _types.narrowed(values, floats=wants_floats)
    made = _from_bytes(number, array.shape, array)
    return made if dtype is None else made.astype(dtype)


def as_tensor(values: ArrayLike) -> Tensor:
    return values if isinstance(values, Tensor) else tensor(values)


def parameter(values: ArrayLike) -> Tensor:
    """A float32 copy that can be trained. An optimizer changes its values; tensors derived from it earlier keep theirs."""
    return wrap(slow.array_parameter(as_tensor(values)._handle))


def _restore(number: int, shape: Sequence[int], data: NDArray[Any], is_parameter: bool) -> Tensor:
    values = _from_bytes(number, shape, data)
    return parameter(values) if is_parameter else values
