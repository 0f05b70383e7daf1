"""Shazeer 2020, "GLU Variants Improve Transformer"."""

from typing import cast

from torch import Tensor
from torch.nn import functional

from simmer.ops._native import NativeOp


def plain(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


NATIVE = NativeOp("swiglu", plain, ("swiglu", "swiglu_backward"), "[16384,4096] [16384,4096]")


def swiglu(gate: Tensor, up: Tensor, *, implementation: str | None = None) -> Tensor:
    """silu(gate) · up"""
    return cast(Tensor, NATIVE.call(implementation, gate, up))
