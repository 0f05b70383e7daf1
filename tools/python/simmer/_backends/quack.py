"""The norms and softmax of quack, in one dtype."""

import functools
from typing import Any

from torch import Tensor

from simmer._backends._packages import QUACK
from simmer._backends._passes import add, alike, per_row, present, rows, wanted

_add = functools.partial(add, QUACK)


def _takes(x: Tensor, *others: Tensor | None) -> bool:
    """It reads 16 bytes at a time."""
    tensors = present(x, *others)
    is_aligned = all(each.storage_offset() == 0 for each in tensors)
    return alike(*tensors) and is_aligned and x.shape[-1] % 8 == 0


_add(
    "softmax",
    "softmax:softmax_fwd(x)",
    lambda kernel, x, _dim, _: kernel(rows(x)).view(x.shape),
    lambda x, _dim, to_float: not to_float and _takes(x),
)
_add(
    "softmax_backward",
    "softmax:softmax_bwd(dy, y)",
    lambda kernel, grad, y: kernel(rows(grad), rows(y)).view(y.shape),
    _takes,
)


def _rms_norm(kernel: Any, x: Tensor, _shape: list[int], weight: Tensor | None, eps: float) -> Any:
    output, _, rstd = kernel(rows(x), weight, eps=eps, store_rstd=True)
    return output.view(x.shape), *per_row(x, rstd)


def _rms_norm_backward(kernel: Any, *arguments: Any) -> Any:
    grad, x, _, rstd, weight, mask = arguments
    of_x, of_weight, *_ = kernel(rows(x), weight, rows(grad), rstd.flatten())
    return wanted(mask, of_x.view(x.shape), of_weight)


def _layer_norm(kernel: Any, x: Tensor, _shape: Any, weight: Tensor, bias: Any, eps: float) -> Any:
    parameters = weight.float(), None if bias is None else bias.float()
    output, rstd, mean = kernel(rows(x), *parameters, eps, True, True)
    return output.view(x.shape), *per_row(x, mean, rstd)


def _layer_norm_backward(kernel: Any, *arguments: Any) -> Any:
    grad, x, _, mean, rstd, weight, _, mask = arguments
    of_x, *others = kernel(rows(x), weight, rows(grad), rstd.flatten(), mean.flatten(), mask[2])
    return wanted(mask, of_x.view(x.shape), *others)


_add(
    "rms_norm",
    "rmsnorm:rmsnorm_fwd(x, weight, eps=, store_rstd=)",
    _rms_norm,
    lambda x, shape, weight, _: len(shape) == 1 and _takes(x, weight),
)
_add(
    "rms_norm_backward",
    "rmsnorm:rmsnorm_bwd(x, weight, dout, rstd)",
    _rms_norm_backward,
    lambda grad, x, shape, _rstd, weight, _: len(shape) == 1 and _takes(x, grad, weight),
)
_add(
    "layer_norm",
    "rmsnorm:layernorm_fwd(x, weight, bias, eps, return_rstd, return_mean)",
    _layer_norm,
    lambda x, shape, weight, bias, _: (
        len(shape) == 1 and weight is not None and _takes(x, weight, bias)
    ),
)
_add(
    "layer_norm_backward",
    "rmsnorm:layernorm_bwd(x, weight, dout, rstd, mean, has_bias)",
    _layer_norm_backward,
    lambda grad, x, shape, _mean, _rstd, weight, bias, _: (
        len(shape) == 1 and weight is not None and _takes(x, grad, weight, bias)
    ),
)
