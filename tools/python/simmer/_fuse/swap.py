"""What a swap is, and the tests of a call that several swaps share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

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


# With the reason, for the report, if the call does not get the swap's op.
Plan = tuple[Extent, str]

NOT_PLAIN = "gets sharded or quantised tensors, or other arguments than Simmer knows"


@dataclass(frozen=True)
class Swap(ABC):
    """One way to compute a kind of module."""

    # Whether it replaces only the code inside transformers' decorators, which then still run.
    is_inside_decorators: ClassVar[bool] = True
    lesser_op: ClassVar[str] = ""  # of a partial extent that has a reason
    if_unreached: ClassVar[str] = "has not been called, or another forward method took its place"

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

    def plan(self, module: Any, kwargs: dict[str, Any] | None) -> Plan:
        """For one call, given that the skipped code is as it was checked.

        Without `kwargs`, it is a forecast for a training step.
        """
        return Extent.WHOLE, ""

    @abstractmethod
    def forward(self, original: Forward, extent: Extent) -> Forward:
        """The new forward pass, which hands arguments that it does not cover to the original."""

    @abstractmethod
    def check(self, module: nn.Module) -> None:
        """Raise Unsuitable unless the new forward pass computes what the module's does."""


def is_overridden(module: nn.Module, method: str) -> bool:
    """By the instance. torch.compile guards the lookup of a method, but no test of `__dict__`."""
    return not callable(getattr(module, method)) or method in module.__dict__


def has_global_hooks() -> bool:
    return bool(
        every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
    )


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or has_global_hooks()
    )


def is_watched(module: nn.Module) -> bool:
    """Whether somebody would miss a call of the module, as sharding and offloading would."""
    return has_hooks(module) or is_overridden(module, "forward")


def are_plain(*tensors: object) -> bool:
    """False for distributed and quantised tensors, which do not know the fused ops."""
    return all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)


def _new_module(original: type[nn.Module], _swap: Swap) -> nn.Module:
    """Models that were pickled with a subclass for each swap name this. They load unfused."""
    return object.__new__(original)
