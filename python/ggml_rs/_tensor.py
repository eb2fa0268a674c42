"""The tensor."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_float, c_int64, c_size_t, c_ssize_t, sizeof
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _exchange, _index, _numpy, _types, capi
from . import _prototypes as c
from ._devices import device_named
from ._library import Error, Handle, counted, counted_handles, quick, slow

if TYPE_CHECKING:
    Axes = int | Sequence[int] | None

MAX_AXES = 8
_C_NUMBERS: dict[int, Any] = {_types.F32: c_float, _types.I64: c_int64}
_GIVE_FLOATS_OR_TRUTHS = {
    getattr(c, f"GGML_RS_BINARY_{name}")
    for name in "DIV ATAN2 EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL".split()
}


def beside(value: Any, other: Any, *, widens: bool = False) -> Tensor:
    """`value` as a tensor. As in NumPy, one of Python's own integers takes the type of the tensor that it meets."""
    if type(value) is float or (type(value) is int and isinstance(other, Tensor) and other._is_real):
        return _scalar(_types.F32, c_float(value))
    if type(value) is not int or not isinstance(other, Tensor) or other._type not in _types.RANGES:
        return as_tensor(value)
    return tensor(value, None if widens or other._type == _types.I64 else other.dtype)


def combine(function: int, a: Any, b: Any) -> Tensor:
    widens = function in _GIVE_FLOATS_OR_TRUTHS
    a, b = (
        (a if isinstance(a, Tensor) else beside(a, b, widens=widens)),
        (b if isinstance(b, Tensor) else beside(b, a, widens=widens)),
    )
    return wrap(quick.array_binary(a._handle, function, b._handle))


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tensor, ArrayLike], Tensor]:
    function = getattr(c, f"GGML_RS_BINARY_{name}")

    def method(self: Tensor, other: ArrayLike) -> Tensor:
        return combine(function, other, self) if reflected else combine(function, self, other)

    return method


def _in_place(plain: Callable[[Tensor, ArrayLike], Tensor]) -> Callable[[Tensor, ArrayLike], Tensor]:
    def in_place(self: Tensor, other: ArrayLike) -> Tensor:
        if self.is_parameter:
            raise Error(
                "an operator such as += would leave the parameter as it is, and put another tensor in its place; write "
                "`x.assign(x + y)` to change it, or `x = x + y` for a new tensor"
            )
        return self._after_operator(plain(self, other))

    return in_place


def _operators(name: str) -> tuple[Callable[[Tensor, ArrayLike], Tensor], ...]:
    """For `x + y`, `y + x` and `x += y`, and so on."""
    return _operator(name), _operator(name, reflected=True), _in_place(_operator(name))


class _Probe:
    """Finds how many references an object has in `__setitem__` if nothing else holds it."""

    counts: ClassVar[list[int]] = []

    def __setitem__(self, key: Any, value: Any) -> None:
        self.counts.append(getattr(sys, "getrefcount", lambda _: 0)(self))

    @classmethod
    def references_of_a_temporary(cls) -> int | None:
        held = cls()
        cls()[0] = held[0] = None
        return cls.counts[0] if cls.counts[0] < cls.counts[1] else None


_TEMPORARY = _Probe.references_of_a_temporary()


class _Array(Handle):
    """Two tensors that share one stay tied in a copy or a pickle."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        shape, is_parameter = _shape_of(self), quick.array_is_parameter(self)
        return _restore_array, (quick.array_type(self), shape, raw_bytes(self), is_parameter)


def _shape_of(handle: Handle) -> tuple[int, ...]:
    lengths = (c_size_t * MAX_AXES)()
    return tuple(lengths[: quick.array_shape(handle, lengths)])


def raw_bytes(handle: Handle) -> NDArray[np.uint8]:
    number, count = quick.array_type(handle), math.prod(_shape_of(handle))
    if number in _types.IN_NUMPY or number == c.GGML_RS_TYPE_F8_E5M2:
        data = np.empty(count * _types.IN_NUMPY.get(number, np.dtype(np.uint8)).itemsize, np.uint8)
    else:
        data = np.empty(capi.ggml_row_size(number, count), np.uint8)
    slow.array_read(handle, data.ctypes.data, data.nbytes)
    return data


def integers(given: Sequence[Any]) -> Sequence[Any]:
    """The numbers of `f(2, 3)` and of `f((2, 3))` alike."""
    return tuple(given[0]) if len(given) == 1 and isinstance(given[0], (tuple, list, np.ndarray)) else given


class Tensor:
    """A lazy array of up to eight axes. Make one with `ggml_rs.tensor`.

    Operations check their operands at once, and compute nothing until values are asked for. Types follow NumPy's rules,
    except that arithmetic on floats is done in float32 and gives float32.
    """

    __module__ = "ggml_rs"
    __slots__ = ("__weakref__", "_handle", "_is_entry", "_shape", "_type")

    _writes_to_entries: ClassVar[int] = 0
    """Tells compiled functions that some Weights may have changed."""

    _handle: Handle
    _is_entry: bool
    """Is held by Weights."""
    _shape: tuple[int, ...] | None
    _type: int

    def __init__(self, values: ArrayLike) -> None:
        made = tensor(values)
        self._handle, self._is_entry, self._shape, self._type = made._handle, False, None, made._type

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            self._shape = _shape_of(self._handle)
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
    def _is_real(self) -> bool:
        return self._type != _types.BOOL and self._type not in _types.RANGES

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
        return _numpy.on_arrays(function, function.__name__, positional, named)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        return _numpy.apply_ufunc(ufunc, method, inputs, named)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Computes the values, and hands over a copy."""
        if copy is False or stream is not None or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the values of a tensor can only be copied, and only to the CPU's memory")
        return _exchange.to_capsule(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def to_ggml(self, ctx: Any) -> Any:
        """Computes the values, and copies them into a new `ggml_tensor` of a context of `capi`."""
        return slow.array_to_tensor(ctx, self._handle)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise Error(f"a tensor of the shape {self.shape} is not one number")
        # A loop that decodes asks for one at each step, and NumPy's way takes several times as long.
        if (number := _C_NUMBERS.get(self._type)) is not None:
            slow.array_read(self._handle, byref(value := number()), sizeof(number))
            return value.value
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or self._type not in _types.RANGES:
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
        return around, (self._handle,)

    def __copy__(self) -> Tensor:
        return parameter(self) if self.is_parameter else self.copy()

    def copy(self) -> Tensor:
        """The same values in an object of its own. Gradients flow through it."""
        return wrap(quick.array_astype(self._handle, self._type))

    def astype(self, dtype: Any) -> Tensor:
        """The values as one of NumPy's types, narrowed as by `ggml_rs.tensor`, or one of ggml's, such as "q8_0"."""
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

    @property
    def needs_gradient(self) -> bool:
        """Whether this is a parameter, or a gradient would flow from it to one."""
        return bool(quick.array_needs_gradient(self._handle))

    def assign(self, values: ArrayLike) -> None:
        """Gives a parameter new values, which are broadcast to its shape. It goes on being trained."""
        slow.array_assign(self._handle, as_tensor(values)._handle)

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

    @property
    def mT(self) -> Tensor:
        """Each matrix transposed."""
        return self.swapaxes(-1, -2)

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

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Tensor:
        """As in NumPy: each position so many times in a row. It is PyTorch's `repeat_interleave`."""
        if axis is None:
            return self.flatten().repeat(repeats, 0)
        if isinstance(repeats, (int, np.integer)):
            return wrap(quick.array_repeat(self._handle, repeats, axis, False))
        axis = self._axis(axis)
        try:
            positions = np.arange(self.shape[axis]).repeat(np.asarray(repeats))
        except (TypeError, ValueError) as error:
            raise Error(f"axis {axis} of the shape {self.shape} cannot be repeated so: {error}") from None
        return self[(slice(None),) * axis + (positions,)]

    def __getitem__(self, key: Any) -> Tensor:
        return wrap(slow.array_slice(self._handle, *_index.indices(key)))

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """Changes this object alone: tensors that were derived from it, or that it is a slice of, keep their values."""
        if _TEMPORARY is not None and sys.getrefcount(self) <= _TEMPORARY:
            raise Error("a slice is a tensor of its own, so this assignment would be lost; write `x[i, j] = y`")
        # A double must not pass through float32 on its way to an integer.
        is_double = isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype == np.float64)
        given = tensor(value, self.dtype) if is_double and self._type in _types.RANGES else beside(value, self)
        changed = wrap(slow.array_with_slice(self._handle, *_index.indices(key), given._handle))
        if self.is_parameter:
            self.assign(changed)
            return
        self._handle, self._type = changed._handle, changed._type
        Tensor._writes_to_entries += self._is_entry

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    # Arithmetic

    __add__, __radd__, __iadd__ = _operators("ADD")
    __sub__, __rsub__, __isub__ = _operators("SUB")
    __mul__, __rmul__, __imul__ = _operators("MUL")
    __truediv__, __rtruediv__, __itruediv__ = _operators("DIV")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("FLOOR_DIV")
    __mod__, __rmod__, __imod__ = _operators("REMAINDER")
    __pow__, __rpow__, __ipow__ = _operators("POW")
    __and__, __rand__, __iand__ = _operators("AND")
    __or__, __ror__, __ior__ = _operators("OR")
    __xor__, __rxor__, __ixor__ = _operators("XOR")
    __lshift__, __rlshift__, __ilshift__ = _operators("SHIFT_LEFT")
    __rshift__, __rrshift__, __irshift__ = _operators("SHIFT_RIGHT")
    __lt__, __le__ = _operator("LESS"), _operator("LESS_EQUAL")
    __gt__, __ge__ = _operator("GREATER"), _operator("GREATER_EQUAL")
    _equal, _not_equal = _operator("EQUAL"), _operator("NOT_EQUAL")

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._equal(other)  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._not_equal(other)  # type: ignore[arg-type]

    def _after_operator(self, result: Tensor) -> Tensor:
        """What `x` is after `x += y`."""
        return result

    def _unary(self, function: int) -> Tensor:
        return wrap(quick.array_unary(self._handle, function))

    __pos__ = copy

    def __neg__(self) -> Tensor:
        return self._unary(c.GGML_RS_UNARY_NEG)

    def __abs__(self) -> Tensor:
        return self._unary(c.GGML_RS_UNARY_ABS)

    def __invert__(self) -> Tensor:
        return self._unary(c.GGML_RS_UNARY_INVERT)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return wrap(quick.array_matmul(self._handle, as_tensor(other)._handle))

    __imatmul__ = _in_place(__matmul__)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return as_tensor(other) @ self

    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
        low: Any = -math.inf if min is None else min
        high: Any = math.inf if max is None else max
        if self._is_real and isinstance(low, (int, float)) and isinstance(high, (int, float)):
            return wrap(quick.array_clip(self._handle, low, high))
        raised = self.copy() if min is None else combine(c.GGML_RS_BINARY_MAXIMUM, self, min)
        return raised if max is None else combine(c.GGML_RS_BINARY_MINIMUM, raised, max)

    # Reductions

    def _reduce(self, reduction: int, axis: Axes, keepdims: bool) -> Tensor:
        axes = range(self.ndim) if axis is None else integers([axis])
        return wrap(quick.array_reduce(self._handle, reduction, *counted(c_ssize_t, axes), keepdims))

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_SUM, axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_PROD, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MEAN, axis, keepdims)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        variance = self._reduce(c.GGML_RS_REDUCTION_VAR, axis, keepdims)
        count = self.size // max(variance.size, 1)
        return variance * count / max(count - ddof, 0) if ddof else variance

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        return self.var(axis, ddof=ddof, keepdims=keepdims) ** 0.5

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.astype(bool).sum(axis, keepdims=keepdims) > 0

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return (~self.astype(bool)).sum(axis, keepdims=keepdims)._equal(0)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MAX, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(c.GGML_RS_REDUCTION_MIN, axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first of the largest elements. NaN is passed over."""
        return self._reduce(c.GGML_RS_REDUCTION_ARGMAX, axis, keepdims).astype(int)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first of the smallest elements. NaN is passed over."""
        return self._reduce(c.GGML_RS_REDUCTION_ARGMIN, axis, keepdims).astype(int)

    def cumsum(self, axis: int | None = None) -> Tensor:
        return self.flatten().cumsum(0) if axis is None else wrap(quick.array_cumsum(self._handle, axis))

    def argsort(self, axis: int = -1) -> Tensor:
        """Equal elements keep their order, and NaN comes last."""
        return wrap(quick.array_argsort(self._handle, axis)).astype(int)


def around(handle: Handle) -> Tensor:
    result = object.__new__(Tensor)
    result._handle, result._is_entry, result._shape, result._type = handle, False, None, quick.array_type(handle)
    return result


def wrap(address: Any) -> Tensor:
    """Takes over a reference that the library has returned."""
    return around(_Array("array", address))


def _scalar(number: int, value: Any) -> Tensor:
    return wrap(quick.array_new(number, 0, None, byref(value), sizeof(value)))


def _holds_tensors(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    nested = (each for each in values if isinstance(each, (list, tuple))) if kinds & {list, tuple} else ()
    return any(issubclass(kind, Tensor) for kind in kinds) or any(map(_holds_tensors, nested))


def _from_bytes(number: int, shape: Sequence[int], data: NDArray[Any]) -> Tensor:
    return wrap(quick.array_new(number, *counted(c_size_t, shape), data.ctypes.data, data.nbytes))


def tensor(values: ArrayLike, dtype: Any = None) -> Tensor:
    """A copy of an array, nested lists or a number, in the type that NumPy gives it. Float64 becomes float32."""
    if isinstance(values, Tensor):
        return values.copy() if dtype is None else values.astype(dtype)
    if type(values) is int and dtype is None and values in _types.RANGES[_types.I64]:
        return _scalar(_types.I64, c_int64(values))
    if isinstance(values, (list, tuple)) and _holds_tensors(values):
        # Through NumPy, they would lose their gradients.
        rows = counted_handles(as_tensor(each)[None]._handle for each in values)
        return tensor(wrap(quick.array_concatenate(*rows, 0)), dtype)
    wanted = None if dtype is None else _types.type_number(dtype)
    number, array = _types.narrowed(values, wanted)
    made = _from_bytes(number, array.shape, array)
    return made if wanted in (None, number) else made.astype(dtype).detach()


def as_tensor(values: ArrayLike) -> Tensor:
    return values if isinstance(values, Tensor) else tensor(values)


def handle_of(values: ArrayLike | None) -> Handle | None:
    return None if values is None else as_tensor(values)._handle


def parameter(values: ArrayLike) -> Tensor:
    """A float32 copy that can be trained. An optimizer changes its values; tensors derived from it earlier keep theirs."""
    return wrap(slow.array_parameter(as_tensor(values)._handle))


def _restore(number: int, shape: Sequence[int], data: NDArray[Any], is_parameter: bool) -> Tensor:
    """Pickles of earlier releases name this function."""
    values = _from_bytes(number, shape, data)
    return parameter(values) if is_parameter else values


def _restore_array(number: int, shape: Sequence[int], data: NDArray[Any], is_parameter: bool) -> Handle:
    return _restore(number, shape, data, is_parameter)._handle
