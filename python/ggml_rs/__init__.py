"""Lazy tensors with NumPy's habits, for running and tuning models on ggml-rs.

    import ggml_rs as gg
    from ggml_rs import nn

    weights = gg.load("all-MiniLM-L6-v2")
    x = nn.embedding([[101, 7592, 102]], weights["embeddings.word_embeddings"])
    print(x.mean(axis=1).numpy())    # computed here

`nn` has the layers, `optim` the optimizers, `fft` the Fourier transforms, `onnx` runs ONNX models, and `capi` is
the whole C interface.
"""

from . import capi, fft, nn, onnx, optim
from ._compile import compile
from ._devices import devices, load_plugins, set_threads, threads
from ._exchange import from_dlpack, from_ggml
from ._files import load, save
from ._functions import (
    arange,
    broadcast_to,
    concatenate,
    einsum,
    eval,
    expand_dims,
    flip,
    full,
    logsumexp,
    normal,
    ones,
    ones_like,
    pad,
    repeat,
    roll,
    scatter,
    sort,
    split,
    stack,
    take,
    take_along_axis,
    tile,
    top_k,
    tril,
    triu,
    uniform,
    updated,
    where,
    zeros,
    zeros_like,
)
from ._library import Error
from ._math import (
    abs,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    round,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from ._metadata import Metadata
from ._tensor import Tensor, parameter, tensor
from ._weights import Weights
from .optim import checkpoint, gradients

__all__ = [
    "Error", "Metadata", "Tensor", "Weights", "abs", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "broadcast_to", "capi", "ceil", "checkpoint", "compile", "concatenate", "cos", "cosh",
    "devices", "einsum", "erf", "eval", "exp", "expand_dims", "expm1", "fft", "flip", "floor", "from_dlpack",
    "from_ggml", "full", "gradients", "isfinite", "isinf", "isnan", "load", "load_plugins", "log", "log1p",
    "logsumexp", "maximum", "minimum", "nn", "normal", "ones", "ones_like", "onnx", "optim", "pad", "parameter", "repeat",
    "roll", "round", "save", "scatter", "set_threads", "sign", "sin", "sinh", "sort", "split", "sqrt", "square",
    "stack", "take", "take_along_axis", "tan", "tanh", "tensor", "threads", "tile", "top_k", "tril", "triu", "trunc",
    "uniform", "updated", "where", "zeros", "zeros_like",
]  # fmt: skip
