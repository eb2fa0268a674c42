"""The whole C interface: the functions, constants, structs and callback types of the headers, under their C names.

    ctx = capi.ggml_rs_init_growing(False)
    a = capi.ggml_new_tensor_2d(ctx, capi.GGML_TYPE_F32, 3, 2)
    print(a.contents.ne[:])
    capi.ggml_free(ctx)

A function raises `ggml_rs.Error` where it would have aborted or logged a failure. Strings are bytes, and pointers to
opaque structs are integers. As in C, you free what you make, and a dangling pointer crashes.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from . import _library, _prototypes
from ._prototypes import *


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name not in _prototypes.PROTOTYPES:
        raise AttributeError(f"the headers declare no {name}")
    function = globals()[name] = _library.checked(name)
    return function


def __dir__() -> list[str]:
    return sorted(name for name in {*globals(), *_prototypes.PROTOTYPES} if name.lower().startswith("gg"))
