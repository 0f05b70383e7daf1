"""The norms, softmax, activations and product of flash-linear-attention, in one dtype.

Its GELUs are left out. They call torch.compile, which rewinds the job's random numbers if it runs
beside the job.
"""

import functools
from typing import Any

from torch import Tensor

from simmer._backends._packages import FLA, FLA_PRODUCTS, fits_fla
from simmer._backends._passes import add, alike, per_row, present, rows, wanted

_add = functools.partial(add, FLA)
_NORM = "modules.norm.layernorm:layer_norm_fwd(x, weight, bias, eps, is_rms_norm=)"
_NORM_BACKWARD = (
    "modules.norm.layernorm:layer_norm_bwd(dy, x, weight, bias, mean, rstd, is_rms_norm=)"
)


def _takes(x: Tensor, *others: Tensor | None) -> bool:
    return fits_fla(x) and alike(x, *present(*others))


def _has_rows(*tensors: Tensor) -> bool:
    """Its activations take rows that lie apart, and give contiguous results."""
    first = tensors[0]
    return first.dim() > 0 and all(
        (each.shape, each.dtype, each.stride(-1)) == (first.shape, first.dtype, 1)
        for each in tensors
    )


_add(
    "swiglu",
    "modules.activations.ops:swiglu_fwd(x, y)",
    lambda f, *operands: f(*operands),
    _has_rows,
)
_add(
    "swiglu_backward",
    "modules.activations.ops:swiglu_fwdbwd(x, y, g)",
    lambda f, *operands: f(*operands),
    _has_rows,
)
_add("sigmoid", "modules.activations.ops:sigmoid_fwd(x)", lambda f, x: f(x), _has_rows)
_add("silu", "modules.activations.ops:swish_fwd(x)", lambda f, x: f(x), _has_rows)
_add(
    "silu_backward",
    "modules.activations.ops:swish_bwd(x, dy)",
    lambda f, grad, x: f(x, grad),
    _has_rows,
)
_add(
    "softmax",
    "ops.utils.softmax:softmax_fwd(x, dtype)",
    lambda kernel, x, _dim, _: kernel(x, x.dtype),
    lambda x, _dim, to_float: not to_float and _takes(x),
)
_add(
    "softmax_backward",
    "ops.utils.softmax:softmax_bwd(p, dp, dtype)",
    lambda kernel, grad, y: kernel(y, grad, y.dtype),
    _takes,
)


def _takes_product(a: Tensor, b: Tensor, *addend: Tensor) -> bool:
    """It would copy other layouts, and it ignores torch's precision for fp32."""
    return a.element_size() == 2 and alike(a, b, *addend) and len(a) < 1 << 20


add(FLA_PRODUCTS, "mm", "ops.utils.matmul:matmul(a, b)", lambda f, a, b: f(a, b), _takes_product)
add(
    FLA_PRODUCTS,
    "addmm",
    "ops.utils.matmul:addmm(x, a, b)",
    lambda kernel, x, a, b, _beta, _alpha: kernel(x, a, b),
    lambda x, a, b, beta, alpha: (
        beta == alpha == 1
        and x.shape in (b.shape[1:], (len(a), b.shape[1]))
        and _takes_product(a, b, x)
    ),
)


def _layer_norm(kernel: Any, x: Tensor, _shape: list[int], *rest: Any) -> Any:
    output, mean, rstd, _ = kernel(rows(x), *rest)
    return output.view(x.shape), *per_row(x, mean, rstd)


def _layer_norm_backward(kernel: Any, *arguments: Any) -> Any:
    grad, x, _, mean, rstd, weight, bias, mask = arguments
    of_x, of_weight, of_bias, _ = kernel(rows(grad), rows(x), weight, bias, mean, rstd)
    return wanted(mask, of_x.view(x.shape), of_weight, of_bias)


def _rms_norm(kernel: Any, x: Tensor, _shape: list[int], weight: Tensor | None, eps: float) -> Any:
    output, _, rstd, _ = kernel(rows(x), weight, None, eps, is_rms_norm=True)
    return output.view(x.shape), *per_row(x, rstd)


def _rms_norm_backward(kernel: Any, *arguments: Any) -> Any:
    grad, x, _, rstd, weight, mask = arguments
    of_x, of_weight, *_ = kernel(rows(grad), rows(x), weight, None, None, rstd, is_rms_norm=True)
    return wanted(mask, of_x.view(x.shape), of_weight)


_add(
    "layer_norm",
    _NORM,
    _layer_norm,
    lambda x, shape, weight, bias, _: len(shape) == 1 and _takes(x, weight, bias),
)
_add(
    "layer_norm_backward",
    _NORM_BACKWARD,
    _layer_norm_backward,
    lambda grad, x, shape, _mean, _rstd, weight, bias, _: (
        len(shape) == 1 and _takes(x, grad, weight, bias)
    ),
)
_add(
    "rms_norm", _NORM, _rms_norm, lambda x, shape, weight, _: len(shape) == 1 and _takes(x, weight)
)
_add(
    "rms_norm_backward",
    _NORM_BACKWARD,
    _rms_norm_backward,
    lambda grad, x, shape, _rstd, weight, _: len(shape) == 1 and _takes(x, grad, weight),
)
