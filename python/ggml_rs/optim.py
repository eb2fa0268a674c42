"""Gradients and optimizers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from typing import Any, overload

from . import _prototypes as c
from ._library import Error, Handle, counted_handles, quick, slow
from ._tensor import Tensor, as_tensor, wrap
from ._weights import Weights, checkpoint_of, encoded_path

__all__ = ["SGD", "AdamW", "Optimizer"]


@overload
def gradients(loss: Tensor, parameters: Tensor) -> Tensor: ...
@overload
def gradients(loss: Tensor, parameters: Mapping[str, Any]) -> dict[str, Tensor]: ...
@overload
def gradients(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]: ...
def gradients(loss: Tensor, parameters: Any) -> Any:
    """Computes a loss of one element, and its gradient for a parameter, a list of them, or those in a mapping."""
    if isinstance(parameters, Tensor):
        return gradients(loss, [parameters])[0]
    if isinstance(parameters, Mapping):
        named = {name: each for name, each in Weights(parameters).items() if each.is_parameter}
        found = iter(gradients(loss, list(named.values())))
        return {name: next(found) for name in named}
    count, handles = counted_handles(as_tensor(each)._handle for each in parameters)
    addresses = (c_void_p * count)()
    slow.array_gradients(as_tensor(loss)._handle, count, handles, addresses)
    return [wrap(address) for address in addresses]


def _by_name(tensors: Mapping[str, Any] | Sequence[Any]) -> Handle:
    return checkpoint_of({str(i): each for i, each in enumerate(tensors)} if isinstance(tensors, Sequence) else tensors)


class Optimizer:
    """What AdamW and SGD share. They train the parameters in a mapping or a list. Settings may change between steps."""

    lr: float
    weight_decay: float
    max_grad_norm: float | None
    """If set, gradients whose joint length is above this are scaled down to it."""
    _handle: Handle

    def _settings(self) -> Any:
        return c.ggml_opt_optimizer_params(sgd=(float(self.lr), float(self.weight_decay)))

    def _configure(self) -> None:
        if self.max_grad_norm == 0:
            raise Error("max_grad_norm must be above 0, or None")
        quick.optimizer_configure(self._handle, self._settings(), self.max_grad_norm or 0.0)

    @property
    def steps(self) -> int:
        """The steps so far, with those before a `load`."""
        return int(quick.optimizer_steps(self._handle))

    def step(self, loss: Tensor) -> float:
        """Computes `loss` and its gradients, changes the parameters, and returns the loss. A step is never half done."""
        self._configure()
        slow.optimizer_step(self._handle, as_tensor(loss)._handle)
        return float(loss)

    def apply(self, gradients: Mapping[str, Any] | Sequence[Any]) -> None:
        """A step with gradients of your own, such as the sum over several batches."""
        self._configure()
        slow.optimizer_apply(self._handle, _by_name(gradients))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the parameters, the moments and the count of steps as safetensors."""
        slow.optimizer_save(self._handle, encoded_path(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Restores what `save` wrote, so that training goes on to the same bits. A file that does not fit changes nothing."""
        slow.optimizer_load(self._handle, encoded_path(path))


class SGD(Optimizer):
    """Plain gradient descent."""

    def __init__(
        self,
        parameters: Mapping[str, Any] | Sequence[Tensor],
        lr: float = 1e-3,
        *,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self._handle = Handle("optimizer", quick.optimizer_new(c.GGML_OPT_OPTIMIZER_TYPE_SGD, _by_name(parameters)))
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm


class AdamW(Optimizer):
    """Adam with decoupled weight decay, which is off unless it is given."""

    def __init__(
        self,
        parameters: Mapping[str, Any] | Sequence[Tensor],
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self._handle = Handle("optimizer", quick.optimizer_new(c.GGML_OPT_OPTIMIZER_TYPE_ADAMW, _by_name(parameters)))
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm
        self.betas, self.eps = betas, eps

    def _settings(self) -> Any:
        if len(self.betas) != 2:
            raise Error(f"betas are two numbers, not {self.betas!r}")
        return c.ggml_opt_optimizer_params(adamw=tuple(map(float, (self.lr, *self.betas, self.eps, self.weight_decay))))
