"""Gradients and optimizers."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from ctypes import c_void_p
from typing import Any, cast, overload

from . import _prototypes as c
from ._files import encoded_path, load
from ._library import Error, Function, Handle, counted_handles, quick, slow
from ._tensor import Tensor, as_tensor, wrap
from ._trees import mapped
from ._weights import Weights, _holds_parts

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


def checkpoint(function: Function) -> Function:
    """Makes the gradient compute the function's intermediate results again, instead of keeping them.

    Around each block of a model, that takes the memory of one block instead of all, for one more forward pass.
    """

    @functools.wraps(function)
    def marked(*positional: Any, **named: Any) -> Any:
        mark = quick.array_begin_checkpoint()
        return mapped(function(*positional, **named), lambda each: wrap(quick.array_end_checkpoint(each._handle, mark)))

    return cast(Function, marked)


def _by_name(tensors: Any) -> Weights:
    """The items of a list are named by their places."""
    if isinstance(tensors, Tensor):
        tensors = [tensors]
    if not isinstance(tensors, Iterable):
        raise Error(f"expected a mapping or a list of tensors, not a {type(tensors).__name__}")
    return Weights(tensors if isinstance(tensors, Mapping) else {str(i): each for i, each in enumerate(tensors)})


def _places(tensors: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name of each tensor, the container that holds it and its key there, in the containers' own order."""
    for key in tensors if isinstance(tensors, Mapping) else range(len(tensors)):
        each = tensors[key]
        if isinstance(each, Mapping) or (isinstance(each, (list, tuple)) and _holds_parts(each)):
            yield from _places(each, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", tensors, key


def _listed(tensors: Any) -> Any:
    """Something that can be looked at again, which a generator cannot."""
    if isinstance(tensors, Tensor):
        return [tensors]
    return list(tensors) if isinstance(tensors, Iterable) and not isinstance(tensors, Mapping) else tensors


class _Group(dict[str, Any]):
    """A setting that it lacks reads as the optimizer's."""

    def __init__(self, settings: Mapping[str, Any], optimizer: Optimizer) -> None:
        super().__init__(settings, params=_listed(settings["params"]))
        self._optimizer = weakref.ref(optimizer)

    def __missing__(self, name: str) -> Any:
        if (optimizer := self._optimizer()) is None or name not in optimizer._NAMES:
            raise KeyError(name)
        return getattr(optimizer, name)


class Optimizer:
    """What AdamW and SGD share. They train the parameters in a mapping or a list. Settings may change between steps.

    As in PyTorch, the list may be one of groups: dicts with "params", and with settings that hold for those alone.
    """

    lr: float
    weight_decay: float
    max_grad_norm: float | None
    """If set, gradients whose joint length is above this are scaled down to it."""
    param_groups: list[dict[str, Any]]
    """The settings of each group. Where it has none, the optimizer's attribute holds."""

    _NAMES: tuple[str, ...] = ("lr", "weight_decay")

    def __init__(self, kind: int, parameters: Any) -> None:
        given = _listed(parameters)
        if isinstance(given, dict) and "params" in given and not given.keys().isdisjoint(self._NAMES):
            given = [given]
        is_group = [isinstance(each, Mapping) and "params" in each for each in given] if isinstance(given, list) else []
        if any(is_group) and not all(is_group):
            raise Error('in a list of groups, every item must be a dict with "params"')
        self.param_groups = [_Group(group, self) for group in (given if any(is_group) else [{"params": given}])]
        members = [_by_name(group["params"]) for group in self.param_groups]
        prefixes = [f"{index}.params." for index in range(len(members))] if any(is_group) else [""]
        self._prefixes = prefixes
        self._names = [(prefix, name) for prefix, name, _, _ in self._members()]
        whole = Weights({prefix + name: each for prefix, part in zip(prefixes, members) for name, each in part.items()})  # noqa: B905
        self._trained = {name: each._handle for name, each in whole.items() if each.is_parameter}
        self._handle = Handle("optimizer", slow.optimizer_new(kind, whole._checkpoint()))
        for part in members:
            quick.optimizer_add_group(self._handle, part._checkpoint())
        self._check_names()

    def _members(self) -> Iterator[tuple[str, str, Any, Any]]:
        """The prefix of each tensor's group, and its place as the caller's containers are now."""
        if len(self.param_groups) != len(self._prefixes):
            raise Error("groups cannot be added or removed; make a new optimizer")
        for prefix, group in zip(self._prefixes, self.param_groups):  # noqa: B905
            yield from ((prefix, *place) for place in _places(group["params"]))

    def _check_members(self) -> None:
        """A mapping may gain parameters for another optimizer. Any other new one would silently not be trained."""
        for prefix, name, holder, key in self._members():
            known, each = self._trained.get(prefix + name), holder[key]
            is_new = isinstance(each, Tensor) and each._handle is not known and each.is_parameter
            if is_new and (known is not None or not isinstance(holder, Mapping)):
                raise Error(
                    f"the parameter {name!r} came after the optimizer was made; change the old one with `assign`, or make a new optimizer"
                )

    def _statistics(self) -> dict[str, tuple[Any, Any]]:
        """The places of what batch norms change in training."""
        return {
            prefix + name: (holder, key)
            for prefix, name, holder, key in self._members()
            if name.endswith(("running_mean", "running_var"))
            and prefix + name not in self._trained
            and isinstance(holder, MutableMapping)
        }

    def _check_names(self) -> None:
        for group in self.param_groups:
            if unknown := sorted(map(str, group.keys() - {"params", "name", *self._NAMES})):
                raise Error(f"a group cannot have the settings {unknown}, only {list(self._NAMES)}")

    def _settings(self, given: Mapping[str, Any]) -> tuple[Any, float, bool]:
        raise NotImplementedError

    def _configure(self) -> None:
        if self.max_grad_norm == 0:
            raise Error("max_grad_norm must be above 0, or None")
        self._check_names()
        self._check_members()
        own = {name: getattr(self, name) for name in self._NAMES}
        quick.optimizer_configure(self._handle, self._settings(own)[0], self.max_grad_norm or 0.0)
        for index, group in enumerate(self.param_groups):
            quick.optimizer_configure_group(self._handle, index, *self._settings({**own, **group}))

    @property
    def steps(self) -> int:
        """The steps so far, with those before a `load`."""
        return int(quick.optimizer_steps(self._handle))

    def step(self, loss: Tensor) -> float:
        """Computes `loss` and its gradients, changes the parameters, and returns the loss.

        A parameter that the loss does not depend on stays as it is. A step is never half done.
        """
        self._configure()
        # A loss that is itself a parameter would otherwise be read after the step.
        loss = as_tensor(loss).copy()
        slow.optimizer_step(self._handle, loss._handle)
        return float(loss)

    def apply(self, gradients: Mapping[str, Any] | Sequence[Any]) -> None:
        """A step with gradients of your own, such as the sum over several batches.

        They are named as the parameters are, and one that is left out stays as it is. With groups, a list has them in the order of
        the groups.
        """
        self._configure()
        given = _by_name(gradients := _listed(gradients))
        if self._names and self._names[0][0]:
            if not isinstance(gradients, Mapping) and len(given) != len(self._names):
                raise Error(f"the groups have {len(self._names)} tensors, and there are {len(given)} gradients")
            if isinstance(gradients, Mapping) and len({name for _, name in self._names}) < len(self._names):
                raise Error("several groups have a tensor of the same name, so the gradients must be a list")
            names = (
                [name for _, name in self._names]
                if isinstance(gradients, Mapping)
                else [name for name, _, _ in _places(gradients)]
            )
            given = Weights({"".join(own): given[name] for own, name in zip(self._names, names) if name in given})  # noqa: B905
        slow.optimizer_apply(self._handle, given._checkpoint())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the parameters, their state, the running statistics of batch norms and the count of steps as safetensors."""
        others = Weights({name: holder[key] for name, (holder, key) in self._statistics().items()})
        slow.optimizer_save_with(self._handle, encoded_path(path), others._checkpoint())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Restores what `save` wrote, so that training goes on to the same bits. A file that does not fit changes nothing."""
        places = self._statistics()
        saved = load(path) if places else Weights()
        slow.optimizer_load(self._handle, encoded_path(path))
        for name in places.keys() & saved.keys():
            holder, key = places[name]
            holder[key] = saved[name]


class SGD(Optimizer):
    """Gradient descent, with PyTorch's momentum if that is given."""

    _NAMES = ("lr", "weight_decay", "momentum", "nesterov")

    def __init__(
        self,
        parameters: Mapping[str, Any] | Iterable[Any],
        lr: float = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(c.GGML_OPT_OPTIMIZER_TYPE_SGD, parameters)
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm
        self.momentum, self.nesterov = momentum, nesterov

    def _settings(self, given: Mapping[str, Any]) -> tuple[Any, float, bool]:
        params = c.ggml_opt_optimizer_params(sgd=(float(given["lr"]), float(given["weight_decay"])))
        return params, float(given["momentum"]), bool(given["nesterov"])


class AdamW(Optimizer):
    """Adam with decoupled weight decay, which is off unless it is given."""

    _NAMES = ("lr", "weight_decay", "betas", "eps")

    def __init__(
        self,
        parameters: Mapping[str, Any] | Iterable[Any],
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(c.GGML_OPT_OPTIMIZER_TYPE_ADAMW, parameters)
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm
        self.betas, self.eps = betas, eps

    def _settings(self, given: Mapping[str, Any]) -> tuple[Any, float, bool]:
        if len(given["betas"]) != 2:
            raise Error(f"betas are two numbers, not {given['betas']!r}")
        numbers = given["lr"], *given["betas"], given["eps"], given["weight_decay"]
        return c.ggml_opt_optimizer_params(adamw=tuple(map(float, numbers))), 0.0, False
