"""Finds the shared library, and turns its mistakes into exceptions."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, TypeVar

from ._prototypes import PROTOTYPES, ggml_abort_callback

Function = TypeVar("Function", bound=Callable[..., Any])


class Error(Exception):
    """A mistake in a call, a file that cannot be read or written, or a lack of memory."""

    __module__ = "ggml_rs"


def _find() -> str:
    if path := os.environ.get("GGML_RS_LIBRARY"):
        return path
    names = {"win32": "bin/ggml-base.dll", "darwin": "lib/libggml-base.1.dylib"}
    name = Path(names.get(sys.platform, "lib/libggml-base.so.1"))
    # The wheel puts its prefix into the environment that holds this package. After `pip install -e` none holds it.
    for folder in (*Path(__file__).absolute().parents, Path(sysconfig.get_path("data")), Path(site.getuserbase())):
        if (library := folder / "libexec/ggml-rs" / name).exists():
            return str(library)
    raise ImportError(f"ggml_rs has no library: install its wheel, or set GGML_RS_LIBRARY to a {name.name}")


_path = _find()
# The first releases the GIL for each call. The second is for calls that are too short to be worth that.
_releasing, _holding = ctypes.CDLL(_path), ctypes.PyDLL(_path)


def unchecked(name: str, library: ctypes.CDLL = _releasing) -> Any:
    function = library[name]
    function.restype, *arguments = PROTOTYPES[name]
    function.argtypes = arguments
    return function


_set_recoverable, _clear_error, _last_error, _last_message, _set_interrupt = (
    unchecked(f"ggml_rs_{name}", _holding)
    for name in ("set_recoverable", "clear_error", "last_error", "last_error_message", "array_set_interrupt")
)


_INTEGERS = (ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64)


def exact(ctype: Any, value: Any) -> int:
    """`value` for a C integer, into which ctypes would wrap any number."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"expected integers, not {value!r}") from None
    if ctype(number).value != number:
        raise Error(f"{number} is {'negative' if number < 0 < ctype(-1).value else 'out of range'}")
    return number


def _with_exact_integers(function: Callable[..., Any]) -> Callable[..., Any]:
    types = [(index, ctype) for index, ctype in enumerate(PROTOTYPES[function.__name__][1:]) if ctype in _INTEGERS]

    def call(*given: Any) -> Any:
        arguments = list(given)
        for index, ctype in types:
            arguments[index] = exact(ctype, arguments[index])
        return function(*arguments)

    return call if types else function


class _Thread(threading.local):
    """A signal handler or a callback may call the library in the middle of another call, which has one error for each thread."""

    def __init__(self) -> None:
        self.errors: list[bytes] | None = None
        """Where the errors of the innermost call are put aside."""
        self.interrupt: Any = None
        self.is_tracing = False
        """Whether it runs a compiled function to build its graph."""


this_thread = _Thread()


def _put_error_aside(errors: list[bytes] | None) -> None:
    # If a handler runs between the two calls, it has moved the message, and this one is empty.
    if errors is not None and (message := _last_message()):
        errors.append(message)
    _clear_error()


def checked(name: str, *, shows_name: bool = True, library: ctypes.CDLL = _releasing) -> Callable[..., Any]:
    """A C function that raises Error where it would have aborted the process."""
    function = unchecked(name, library)

    def call(*arguments: Any) -> Any:
        outer, was_recoverable = this_thread.errors, _set_recoverable(True)
        errors: list[bytes] = []
        try:
            if _last_error():
                _put_error_aside(outer)
            this_thread.errors = errors
            result = function(*arguments)
            if _last_error():
                _put_error_aside(errors)
        except ctypes.ArgumentError as error:
            raise Error(f"{name}: {error}") from None
        finally:
            this_thread.errors = outer
            _set_recoverable(was_recoverable)
        if errors:
            message = errors[0].decode(errors="replace")
            raise Error(message if shows_name else message.removeprefix(f"{name}: "))
        return result

    call.__name__ = name
    return call


def _watch_signals(caught: list[BaseException]) -> Generator[bool, None, None]:
    """Answers the library's question whether to stop.

    Python runs signal handlers when it is called back. An ordinary function could be hit before its `try` begins, and
    ctypes would drop the exception. A generator is already inside it.
    """
    try:
        # Python 3.11 takes the jump to the start of a loop for the line before it, so that line is inside too.
        yield False
        while True:
            yield False
    except GeneratorExit:
        raise
    except BaseException as exception:  # noqa: BLE001
        caught.append(exception)
    while True:
        yield True


# Kept alive in case a signal keeps it from being removed from the library.
_latest_callback: list[Any] = [None]


def _interruptible(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments)
        caught: list[BaseException] = []
        watcher, outer = _watch_signals(caught), this_thread.interrupt
        next(watcher)
        callback = _latest_callback[0] = ggml_abort_callback(watcher.send)
        try:
            if caught:
                raise caught.pop()
            this_thread.interrupt = callback
            _set_interrupt(callback, None)
            return function(*arguments)
        finally:
            _set_interrupt(outer, None)
            this_thread.interrupt = _latest_callback[0] = outer
            if caught:
                raise caught.pop() from None

    return call


class _Functions:
    """The functions whose names start with `ggml_rs_`, bound on their first use."""

    def __init__(self, bind: Callable[[str], Callable[..., Any]]) -> None:
        self._bind = bind

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if f"ggml_rs_{name}" not in PROTOTYPES:
            raise AttributeError(name)
        function = self.__dict__[name] = self._bind(f"ggml_rs_{name}")
        return function


# For calls that only note what to do, and for those that compute or wait for a file.
quick = _Functions(lambda name: _with_exact_integers(checked(name, shows_name=False, library=_holding)))
slow = _Functions(lambda name: _interruptible(_with_exact_integers(checked(name, shows_name=False))))


@functools.cache
def _free(kind: str) -> Any:
    return unchecked(f"ggml_rs_{kind}_free", _holding)


class Handle:
    """Owns an object of the library. ctypes passes it as its address, and so keeps it alive during the call."""

    # Python drops a Ctrl-C that arrives in a finalizer. This one runs no Python code, so none arrives there.
    __slots__ = ("__del__", "_as_parameter_")

    def __init__(self, kind: str, address: int) -> None:
        self._as_parameter_, self.__del__ = address, functools.partial(_free(kind), address)

    def __reduce__(self) -> Any:
        raise TypeError("an object of the ggml library cannot be copied or pickled")


def counted(ctype: Any, items: Iterable[Any]) -> tuple[int, Any]:
    """A length and a C array."""
    listed = [exact(ctype, item) for item in items] if ctype in _INTEGERS else list(items)
    return len(listed), (ctype * len(listed))(*listed)


def counted_handles(handles: Iterable[Handle]) -> tuple[int, Any]:
    handles = list(handles)
    count, addresses = counted(ctypes.c_void_p, (handle._as_parameter_ for handle in handles))
    addresses.owners = handles
    return count, addresses
