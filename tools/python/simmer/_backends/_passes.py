"""Adds a package's kernel for one pass of an op that the core defines or intercepts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from simmer._backends._packages import Kernel, Package


@dataclass(frozen=True)
class Pass:
    op: str
    kernel: Kernel
    call: Callable[..., Any]
    supports: Callable[..., object]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(self.kernel.function, *arguments)


added: list[Pass] = []


def add(
    package: Package,
    op: str,
    signature: str,
    call: Callable[..., Any],
    supports: Callable[..., object],
) -> None:
    """Both functions take the op's arguments in order, and `call` the kernel before them."""
    added.append(each := Pass(op, Kernel(package, signature), call, supports))
    each.kernel.offer(
        op, package.name, each, lambda *arguments: bool(supports(*arguments)), (call, supports)
    )


def alike(x: Tensor, *others: Tensor | None) -> bool:
    """Whether all are there, contiguous, and of one dtype."""
    return x.dim() > 0 and all(
        each is not None and each.dtype == x.dtype and each.is_contiguous() for each in (x, *others)
    )


def present(*tensors: Tensor | None) -> list[Tensor]:
    return [each for each in tensors if each is not None]


def rows(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


def per_row(x: Tensor, *statistics: Tensor) -> tuple[Tensor, ...]:
    """In the sizes that ATen gives them."""
    return tuple(each.view(*x.shape[:-1], 1) for each in statistics)


def wanted(mask: list[bool], *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(
        each if is_wanted else None for is_wanted, each in zip(mask, gradients, strict=True)
    )
