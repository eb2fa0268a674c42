"""Devices and threads."""

from __future__ import annotations

import os

from . import capi
from ._library import Error, quick


def set_threads(count: int) -> None:
    """Sets the threads of every later computation. 0 means one for each processor. Results do not depend on it."""
    if not isinstance(count, int) or not 0 <= count < 2**31:
        raise Error(f"a count of threads is 0 or more, not {count!r}")
    quick.array_threads(count)


def threads() -> int:
    """The most threads that a computation uses."""
    return int(quick.array_threads(-1))


def load_plugins(folder: str | os.PathLike[str]) -> None:
    """Loads upstream's backend plugins from a folder, such as libggml-vulkan.so."""
    if not os.path.isdir(folder):
        raise Error(f"there is no folder {os.fspath(folder)!r}")
    capi.ggml_backend_load_all_from_path(os.fsencode(folder))


def devices() -> list[str]:
    """The names of the CPU and of the devices of the plugins that are loaded."""
    found = map(capi.ggml_backend_dev_get, range(capi.ggml_backend_dev_count()))
    return [capi.ggml_backend_dev_name(device).decode() for device in found]


def device_named(name: str) -> int:
    if not (device := capi.ggml_backend_dev_by_name(str(name).encode())):
        raise Error(f"there is no device {name!r} among {devices()}")
    return int(device)
