"""Shazeer 2020, "GLU Variants Improve Transformer"."""

from typing import cast

from torch import Tensor
from torch.nn import functional

from simmer.ops._native import Approximation, NativeOp


def plain(gate: Tensor, up: Tensor, approximate: str) -> Tensor:
    return functional.gelu(gate, approximate=approximate) * up


NATIVE = NativeOp("geglu", plain, ("geglu", "geglu_backward"), "[16384,4096] [16384,4096] tanh")


def geglu(
    gate: Tensor,
    up: Tensor,
    approximate: Approximation = "none",
    *,
    implementation: str | None = None,
) -> Tensor:
    """gelu(gate) · up"""
    return cast(Tensor, NATIVE.call(implementation, gate, up, approximate))
