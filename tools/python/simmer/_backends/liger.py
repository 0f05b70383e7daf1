"""Liger-Kernel's gated activations, norms and softmax, in one dtype."""

import functools
import importlib
from typing import Any

from torch import Tensor

from simmer._backends._packages import LIGER, fits_liger
from simmer._backends._passes import add, alike, per_row, rows, wanted

_add = functools.partial(add, LIGER)
_IN_FP32 = 1  # its casting mode "gemma", which rounds only the result


def _takes(x: Tensor, *others: Tensor | None) -> bool:
    return fits_liger(x) and alike(x, *others)


def _block_and_warps(x: Tensor) -> Any:
    return importlib.import_module("liger_kernel.ops.utils").calculate_settings(x.shape[-1])


_add(
    "swiglu",
    "ops.swiglu:swiglu_forward(a, b)",
    lambda kernel, gate, up: kernel(gate, up)[-1],
    _takes,
)
_add(
    "swiglu_backward",
    "ops.swiglu:swiglu_backward(a, b, dc)",
    lambda kernel, gate, up, grad: kernel(gate.clone(), up.clone(), grad),  # it overwrites both
    _takes,
)
_add(
    "geglu",
    "ops.geglu:geglu_forward(a, b)",
    lambda kernel, gate, up, _: kernel(gate, up)[-1],
    lambda gate, up, tanh: tanh and _takes(gate, up),
)
_add(
    "geglu_backward",
    "ops.geglu:geglu_backward(a, b, dc)",
    lambda kernel, gate, up, grad, _: kernel(gate.clone(), up.clone(), grad),
    lambda gate, up, grad, tanh: tanh and _takes(gate, up, grad),
)
_add(
    "softmax",
    "ops.softmax:_softmax_forward(x)",
    lambda kernel, x, _dim, _: kernel(x)[0],
    lambda x, _dim, to_float: not to_float and _takes(x),
)
_add(
    "softmax_backward",
    "ops.softmax:_softmax_backward(dy, y, BLOCK_SIZE, num_warps, multi_block_launch)",
    lambda kernel, grad, y: kernel(grad, y, *_block_and_warps(y), False),
    _takes,
)


def _rms_norm(kernel: Any, x: Tensor, _shape: list[int], weight: Tensor, eps: float) -> Any:
    output, _, rstd, *_ = kernel(x, weight, eps, 0.0, _IN_FP32, None)
    return output, *per_row(x, rstd)


_add(
    "rms_norm",
    "ops.rms_norm:rms_norm_forward(X, W, eps, offset, casting_mode, row_mode)",
    _rms_norm,
    lambda x, shape, weight, _: len(shape) == 1 and _takes(x, weight),
)
_add(
    "rms_norm_backward",
    "ops.rms_norm:rms_norm_backward"
    "(dY, X, W, RSTD, offset, casting_mode, BLOCK_SIZE, num_warps, in_place, row_mode, needs_dw)",
    lambda kernel, grad, x, _, rstd, weight, mask: kernel(
        grad,
        rows(x),
        weight,
        rstd.flatten(),
        0.0,
        _IN_FP32,
        *_block_and_warps(x),
        False,
        None,
        mask[1],
    ),
    lambda grad, x, shape, _, weight, mask: len(shape) == 1 and mask[0] and _takes(x, grad, weight),
)


def _add_rms_norm(
    kernel: Any, x: Tensor, weight: Tensor, addend: Tensor, _: str, eps: float
) -> Any:
    output, total, rstd, *_rest = kernel(x, addend, weight, eps, 0.0, _IN_FP32)
    return output, total, rstd.unsqueeze(1)


def _add_rms_norm_backward(kernel: Any, *arguments: Any) -> Any:
    x, weight, addend, grad, rstd, _, weight_grad = arguments
    operands = grad, addend, x, weight, rstd.flatten(), 0.0, _IN_FP32
    of_x, _, of_weight = kernel(*operands, *_block_and_warps(x), 2, False, weight_grad)
    return of_x, of_weight, None


_add(
    "add_rms_norm",
    "ops.fused_add_rms_norm:fused_add_rms_norm_forward(X, R, W, eps, offset, casting_mode)",
    _add_rms_norm,
    lambda x, weight, addend, dtype, _: (
        str(x.dtype) == f"torch.{dtype}" and _takes(x, weight, addend)
    ),
)
_add(
    "add_rms_norm_backward",
    "ops.fused_add_rms_norm:fused_add_rms_norm_backward(dY, dS_out, S, W, RSTD, offset, "
    "casting_mode, BLOCK_SIZE, num_warps, num_stages, in_place, needs_dw)",
    _add_rms_norm_backward,
    lambda x, weight, addend, grad, _rstd, dtype, _: (
        dtype is None and _takes(x, weight, addend, grad)
    ),
)


def _layer_norm(kernel: Any, x: Tensor, _shape: list[int], *rest: Any) -> Any:
    output, _, mean, rstd, *_ = kernel(x, *rest)
    return output, *per_row(x, mean, rstd)


_add(
    "layer_norm",
    "ops.layer_norm:layer_norm_forward(X, W, B, eps)",
    _layer_norm,
    lambda x, shape, weight, bias, _: len(shape) == 1 and _takes(x, weight, bias),
)
_add(
    "layer_norm_backward",
    "ops.layer_norm:layer_norm_backward(dY, X, W, B, Mean, RSTD, needs_dw, needs_db)",
    lambda kernel, grad, x, _, mean, rstd, weight, bias, mask: wanted(
        mask, *kernel(grad, rows(x), weight, bias, mean.flatten(), rstd.flatten(), *mask[1:])
    ),
    lambda grad, x, shape, _mean, _rstd, weight, bias, _: (
        len(shape) == 1 and _takes(x, grad, weight, bias)
    ),
)


def _group_norm(kernel: Any, x: Tensor, weight: Tensor, bias: Tensor, *sizes: Any) -> Any:
    _, channels, _, groups, eps = sizes
    output, _, mean, rstd, _ = kernel(x, channels, groups, weight, bias, eps)
    return output, mean, rstd


_add(
    "group_norm",
    "ops.group_norm:group_norm_forward(X, num_channels, num_groups, W, B, eps)",
    _group_norm,
    lambda x, weight, bias, *_: alike(x, weight, bias),
)
add(
    LIGER.with_atomics,
    "group_norm_backward",
    "ops.group_norm:group_norm_backward(dY, X, W, B, Mean, RSTD, num_channels, num_groups)",
    # Of the bias it reads only the dtype.
    lambda kernel, grad, x, mean, rstd, weight, batch, channels, _, groups, mask: wanted(
        mask, *kernel(grad, x, weight, weight, mean, rstd, channels, groups)
    ),
    # It adds up the parameters' gradients with atomics in the data's dtype.
    lambda grad, x, _mean, _rstd, weight, *_: x.element_size() == 4 and alike(x, grad, weight),
)
