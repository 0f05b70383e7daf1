"""Liger-Kernel's gated activations and RMS norms, in one dtype."""

import functools
import importlib
from typing import Any

from torch import Tensor

from simmer._custom import implementation

_liger = functools.partial(
    implementation, name="liger", device="cuda", requires="liger-kernel>=0.8.7,<0.9"
)
_MOST_COLUMNS = 1 << 16
_IN_FP32 = 1  # its casting mode "gemma", which rounds only the result


def _ops(name: str) -> Any:
    return importlib.import_module(f"liger_kernel.ops.{name}")


def _alike(x: Tensor, *others: Tensor | None) -> bool:
    return x.shape[-1] <= _MOST_COLUMNS and all(
        each is not None and each.dtype == x.dtype and each.is_contiguous() for each in (x, *others)
    )


@_liger("swiglu", supports=lambda gate, up: _alike(gate, up))
def _swiglu(gate: Tensor, up: Tensor) -> Any:
    return _ops("swiglu").swiglu_forward(gate, up)[-1]


@_liger("swiglu_backward", supports=lambda gate, up, grad: _alike(gate, up, grad))
def _swiglu_backward(gate: Tensor, up: Tensor, grad: Tensor) -> Any:
    return _ops("swiglu").swiglu_backward(gate.clone(), up.clone(), grad)  # it overwrites both


@_liger("geglu", supports=lambda gate, up, tanh: tanh and _alike(gate, up))
def _geglu(gate: Tensor, up: Tensor, _tanh: bool) -> Any:
    return _ops("geglu").geglu_forward(gate, up)[-1]


@_liger("geglu_backward", supports=lambda gate, up, grad, tanh: tanh and _alike(gate, up, grad))
def _geglu_backward(gate: Tensor, up: Tensor, grad: Tensor, _tanh: bool) -> Any:
    return _ops("geglu").geglu_backward(gate.clone(), up.clone(), grad)


@_liger("rms_norm", supports=lambda x, shape, weight, _: len(shape) == 1 and _alike(x, weight))
def _rms_norm(x: Tensor, _shape: list[int], weight: Tensor, eps: float) -> Any:
    output, _, rstd, *_ = _ops("rms_norm").rms_norm_forward(x, weight, eps, 0.0, _IN_FP32, None)
    return output, rstd.view(*x.shape[:-1], 1)


@_liger(
    "rms_norm_backward",
    supports=lambda grad, x, shape, _, weight, mask: (
        len(shape) == 1 and mask[0] and _alike(x, grad, weight)
    ),
)
def _rms_norm_backward(
    grad: Tensor, x: Tensor, _shape: list[int], rstd: Tensor, weight: Tensor, mask: list[bool]
) -> Any:
    operands = grad, x.flatten(0, -2), weight, rstd.flatten(), 0.0, _IN_FP32
    return _ops("rms_norm").rms_norm_backward(
        *operands, *_ops("utils").calculate_settings(len(weight)), False, None, mask[1]
    )


@_liger(
    "add_rms_norm",
    supports=lambda x, weight, addend, dtype, _: (
        str(x.dtype) == f"torch.{dtype}" and _alike(x, weight, addend)
    ),
)
def _add_rms_norm(x: Tensor, weight: Tensor, addend: Tensor, _dtype: str, eps: float) -> Any:
    output, total, rstd, *_ = _ops("fused_add_rms_norm").fused_add_rms_norm_forward(
        x, addend, weight, eps, 0.0, _IN_FP32
    )
    return output, total, rstd.unsqueeze(1)


@_liger(
    "add_rms_norm_backward",
    supports=lambda x, weight, addend, grad, _rstd, dtype, _: (
        dtype is None and _alike(x, weight, addend, grad)
    ),
)
def _add_rms_norm_backward(
    x: Tensor,
    weight: Tensor,
    addend: Tensor,
    grad: Tensor,
    rstd: Tensor,
    _dtype: None,
    weight_grad: bool,
) -> Any:
    operands = grad, addend, x, weight, rstd.flatten(), 0.0, _IN_FP32
    settings = *_ops("utils").calculate_settings(len(weight)), 2, False, weight_grad
    of_x, _, of_weight = _ops("fused_add_rms_norm").fused_add_rms_norm_backward(
        *operands, *settings
    )
    return of_x, of_weight, None
