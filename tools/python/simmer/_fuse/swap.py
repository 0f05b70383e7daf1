"""Gives one module another forward pass, and leaves everything else about it as it is."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

Forward = Callable[..., Any]


class Unsuitable(Exception):
    """Why a module is left alone."""


@dataclass(frozen=True)
class Swap(ABC):
    """One way to compute a kind of module. Equal swaps of one class share their new class."""

    @property
    @abstractmethod
    def op(self) -> str:
        """The fused op that it brings in."""

    @abstractmethod
    def forward(self, original: Forward) -> Forward:
        """The new forward pass, which hands calls that it does not cover to the original."""

    @abstractmethod
    def check(self, module: nn.Module) -> None:
        """Raise Unsuitable unless the new forward pass computes what the module's does."""


_classes: dict[tuple[type[nn.Module], Swap], type[nn.Module]] = {}


def fused_class(original: type[nn.Module], swap: Swap) -> type[nn.Module]:
    """A subclass, since a method bound to an instance stays with it when DataParallel copies it."""
    if (original, swap) in _classes:
        return _classes[original, swap]

    def reduce(self: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _new_module, (original, swap), self.__getstate__()

    members = {
        # transformers reads the signature, and finds a model's settings by the name of its class.
        "forward": functools.wraps(original.forward)(swap.forward(original.forward)),
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "__reduce_ex__": reduce,
        "_simmer_swap": swap,
    }
    return _classes.setdefault((original, swap), type(original.__name__, (original,), members))


def _new_module(original: type[nn.Module], swap: Swap) -> nn.Module:
    return object.__new__(fused_class(original, swap))


def swap_of(module: nn.Module) -> Swap | None:
    return getattr(type(module), "_simmer_swap", None)


def original_class(module: nn.Module) -> type[nn.Module]:
    own = type(module)
    return own.__mro__[1] if "_simmer_swap" in vars(own) else own


def is_watched(module: nn.Module) -> bool:
    """Whether somebody would miss a call of the module, as sharding and offloading would."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or "forward" in module.__dict__
    )


def are_plain(*tensors: object) -> bool:
    """False for distributed and quantised tensors, which do not know the fused ops."""
    return all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)
