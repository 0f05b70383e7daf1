"""BLAS's general matrix product, as in `torch.addmm`."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops._operands import alike, has_int32_offsets, is_not_double


@op(
    x="[m,n]|[n]",
    a="[m,d]",
    b="[d,n]",
    cases=["m=9 d=20 n=7 alpha=0.5 beta=-2.0", "x=[n] alpha=1.0 beta=1.0"],
    typical="m=8192 d=2048 n=4096 alpha=1.0 beta=1.0",
)
def addmm(x: Tensor, a: Tensor, b: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """beta · x + alpha · a b, in the dtype of a or of autocast. x may be one row for all."""
    a, b, x = alike(a, b, x)
    return torch.addmm(x, a, b, alpha=alpha, beta=beta)


def _fla(kernel: Any, x: Tensor, a: Tensor, b: Tensor, alpha: float, beta: float) -> Any:
    # It reads the two numbers from memory.
    factors = [None if n == 1 else a.new_full([1], n, dtype=torch.float32) for n in (alpha, beta)]
    a, b, x = alike(a, b, x)
    return kernel(x, a, b, *factors)


addmm.backend(
    FLA,
    "ops.utils.matmul:addmm(x, a, b, alpha, beta)",
    _fla,
    # A factor of zero must hide the NaN of its term.
    supports=lambda a, b, alpha, beta: (
        0 not in (alpha, beta) and is_not_double(a) and has_int32_offsets(a, b)
    ),
    backward=False,
)
