"""The ops that the core defines, for C++ too. docs/ops/fused.md describes them."""

from typing import Any, Literal, cast

import torch
from torch import Tensor

from simmer import _core, _plain
from simmer._control import force, implementations

__all__ = [
    "add_rms_norm",
    "bias_gelu",
    "cross_entropy",
    "geglu",
    "linear_cross_entropy",
    "rms_norm",
    "rope",
    "swiglu",
]

Approximation = Literal["none", "tanh"]
Reduction = Literal["mean", "sum", "none"]


def _call(name: str, tuned: str, implementation: str | None, *arguments: Any) -> Any:
    """`tuned` is the name under which the tuner knows the forward pass."""
    if any(map(_plain.needs_aten, arguments)):
        if implementation not in (None, "stock"):
            raise RuntimeError(f"simmer::{name}: a tensor subclass gets the plain definition alone")
        return _plain.DEFINITIONS[name](*arguments)
    if not _core.is_present:
        raise RuntimeError(f"simmer::{name}: Simmer is not running in this process")
    operator = getattr(torch.ops.simmer, name).default
    if implementation is None:
        return operator(*arguments)
    backward = f"{tuned}_backward"
    has_backward = any(
        each.op == backward and implementation in (each.name, "stock") for each in implementations()
    )
    with force(**dict.fromkeys([tuned, backward] if has_backward else [tuned], implementation)):
        return operator(*arguments)


def _tuned_norm(x: Tensor, weight: Tensor | None, dtype: torch.dtype | None) -> str:
    if dtype is None and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
    is_uniform = dtype in (None, x.dtype) and (weight is None or weight.dtype == x.dtype)
    return "rms_norm" if x.is_cuda and is_uniform else "add_rms_norm"


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    dtype: torch.dtype | None = None,
    *,
    implementation: str | None = None,
) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight along the last dimension.

    Unless `dtype` says otherwise, the result has autocast's dtype where that is on, and else that
    of x.
    """
    tuned = "add_rms_norm" if implementation is None else _tuned_norm(x, weight, dtype)
    return cast(Tensor, _call("rms_norm", tuned, implementation, x, weight, eps, dtype))


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    dtype: torch.dtype | None = None,
    *,
    implementation: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The rms_norm of x + residual, and that sum."""
    normed, total = _call(
        "add_rms_norm", "add_rms_norm", implementation, x, residual, weight, eps, dtype
    )
    return normed, total


def swiglu(gate: Tensor, up: Tensor, *, implementation: str | None = None) -> Tensor:
    """silu(gate) * up."""
    return cast(Tensor, _call("swiglu", "swiglu", implementation, gate, up))


def geglu(
    gate: Tensor,
    up: Tensor,
    approximate: Approximation = "none",
    *,
    implementation: str | None = None,
) -> Tensor:
    """gelu(gate) * up."""
    return cast(Tensor, _call("geglu", "geglu", implementation, gate, up, approximate))


def bias_gelu(
    x: Tensor,
    bias: Tensor | None = None,
    approximate: Approximation = "none",
    *,
    implementation: str | None = None,
) -> Tensor:
    """gelu(x + bias), in the dtype of x."""
    return cast(Tensor, _call("bias_gelu", "bias_gelu", implementation, x, bias, approximate))


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, implementation: str | None = None) -> Tensor:
    """x * cos + (-second half of x, first half of x) * sin, in the dtype of x.

    The halves are those of the last dimension. Cos and sin are broadcast.
    """
    return cast(Tensor, _call("rope", "rope", implementation, x, cos, sin))


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    *,
    implementation: str | None = None,
) -> Tensor:
    """The loss, in at least fp32, of logits [..., classes] and int64 labels [...]."""
    return cast(
        Tensor,
        _call(
            "cross_entropy",
            "cross_entropy_loss",
            implementation,
            logits,
            target,
            ignore_index,
            reduction,
            label_smoothing,
        ),
    )


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    *,
    implementation: str | None = None,
) -> Tensor:
    """The cross_entropy of linear(x, weight, bias), a few rows at a time."""
    return cast(
        Tensor,
        _call(
            "linear_cross_entropy",
            "cross_entropy_loss",
            implementation,
            x,
            weight,
            target,
            bias,
            ignore_index,
            reduction,
            label_smoothing,
        ),
    )
