"""The fused ops by ATen's, for DTensor and other subclasses that need a rule for each op.

Unlike the core's plain definitions, the row ops flatten nothing, which a sharded tensor may refuse.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def needs_aten(argument: object) -> bool:
    """The compiler's stand-ins and our own deferred logits take any op."""
    kind = type(argument)
    if kind in (Tensor, nn.Parameter) or not isinstance(argument, Tensor):
        return False
    has_rules = kind.__torch_dispatch__ is not Tensor.__torch_dispatch__  # type: ignore[attr-defined]
    return has_rules and not kind.__module__.startswith(("torch._subclasses.", "simmer."))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rms_norm(x: Tensor, weight: Tensor | None, eps: float, dtype: torch.dtype | None) -> Tensor:
    if dtype is None:
        is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
        dtype = torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype
    wide = _widened(x)
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (normed if weight is None else normed * weight).to(dtype)


def _add_rms_norm(x: Tensor, residual: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    total = x + residual
    return _rms_norm(total, *rest), total


def _bias_gelu(x: Tensor, bias: Tensor | None, approximate: str) -> Tensor:
    total = x if bias is None else _widened(x) + bias
    return functional.gelu(total, approximate=approximate).to(x.dtype)


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    wide = _widened(x)
    first, second = wide.chunk(2, -1)
    return (wide * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)


def _cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    loss = functional.cross_entropy(
        _widened(logits).reshape(-1, logits.shape[-1]),
        target.flatten(),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=smoothing,
    )
    return loss.view(target.shape) if reduction == "none" else loss


def _linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    return _cross_entropy(functional.linear(x, weight, bias), target, *rest)


DEFINITIONS: dict[str, Callable[..., Any]] = {
    "rms_norm": _rms_norm,
    "add_rms_norm": _add_rms_norm,
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "geglu": lambda gate, up, approximate: functional.gelu(gate, approximate=approximate) * up,
    "bias_gelu": _bias_gelu,
    "rope": _rope,
    "cross_entropy": _cross_entropy,
    "linear_cross_entropy": _linear_cross_entropy,
}
