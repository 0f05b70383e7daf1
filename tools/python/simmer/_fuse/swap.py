"""What a swap is, and the tests of a call that several swaps share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as every_module

Forward = Callable[..., Any]


class Unsuitable(Exception):
    """Why a module is left alone."""


class Extent(IntEnum):
    """How much of a swap a call gets."""

    NONE = 0
    PART = 1  # tensors that the program can see are all computed, in the original's dtypes
    WHOLE = 2


@dataclass(frozen=True)
class Swap(ABC):
    """One way to compute a kind of module."""

    @property
    @abstractmethod
    def op(self) -> str:
        """The fused op that it brings in."""

    def skipped_modules(self) -> Sequence[str]:
        """The children whose code it stands in for, and "" for the module's own."""
        return ()

    def skipped_functions(self, original: Forward) -> Sequence[tuple[object, str]]:
        """The other functions that it stands in for: the module or class of each, and its name."""
        return ()

    def extent(self, module: Any, kwargs: dict[str, Any]) -> Extent:
        """For one call, given that the skipped code is as it was checked."""
        return Extent.WHOLE

    @abstractmethod
    def forward(self, original: Forward, extent: Extent) -> Forward:
        """The new forward pass, which hands arguments that it does not cover to the original."""

    @abstractmethod
    def check(self, module: nn.Module) -> None:
        """Raise Unsuitable unless the new forward pass computes what the module's does."""


def is_overridden(module: nn.Module, method: str) -> bool:
    """By the instance. torch.compile guards the lookup of a method, but no test of `__dict__`."""
    return not callable(getattr(module, method)) or method in module.__dict__


def is_watched(module: nn.Module) -> bool:
    """Whether somebody would miss a call of the module, as sharding and offloading would."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
        or is_overridden(module, "forward")
    )


def is_bare_linear(module: Any) -> bool:
    return type(module) is nn.Linear and not is_watched(module) and are_plain(module.weight)


def are_plain(*tensors: object) -> bool:
    """False for distributed and quantised tensors, which do not know the fused ops."""
    return all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)


def _new_module(original: type[nn.Module], _swap: Swap) -> nn.Module:
    """Models that were pickled with a subclass for each swap name this. They load unfused."""
    return object.__new__(original)
