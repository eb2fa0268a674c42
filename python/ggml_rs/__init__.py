"""Lazy tensors with NumPy's habits, for running and tuning models on ggml-rs.

    import ggml_rs as gg
    from ggml_rs import nn

    weights = gg.load("all-MiniLM-L6-v2")
    x = nn.embedding([[101, 7592, 102]], weights["embeddings.word_embeddings"])
    print(x.mean(axis=1).numpy())    # computed here

`nn` has the layers, `optim` the optimizers, and `capi` the whole C interface.
"""

from . import capi, nn, optim
from ._compile import compile
from ._devices import devices, load_plugins, set_threads, threads
from ._functions import (
    abs,
    arange,
    broadcast_to,
    concatenate,
    cos,
    eval,
    exp,
    expand_dims,
    floor,
    full,
    log,
    maximum,
    minimum,
    normal,
    ones,
    sign,
    sin,
    split,
    sqrt,
    square,
    stack,
    tanh,
    uniform,
    where,
    zeros,
)
from ._library import Error
from ._tensor import Tensor, parameter, tensor
from ._weights import Weights, load, save
from .optim import gradients

__all__ = [
    "Error", "Tensor", "Weights", "abs", "arange", "broadcast_to", "capi", "compile", "concatenate", "cos", "devices", "eval",
    "exp", "expand_dims", "floor", "full", "gradients", "load", "load_plugins", "log", "maximum", "minimum", "nn", "normal",
    "ones", "optim", "parameter", "save", "set_threads", "sign", "sin", "split", "sqrt", "square", "stack", "tanh", "tensor",
    "threads", "uniform", "where", "zeros",
]  # fmt: skip
