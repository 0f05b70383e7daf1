"""The integer product of Ma et al. 2024, "The Era of 1-bit LLMs"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op
from simmer.ops._operands import has_int32_offsets, require_within, without_autocast


@op(
    a="i8[m,d]",
    b="i8[d,n]",
    constrain=lambda b: b.remainder_(3).sub_(1),
    cases=["m=3 d=512 n=5", "d=7"],
    typical="m=8192 d=2048 n=4096",
)
def int8_int2_matmul(a: Tensor, b: Tensor) -> Tensor:
    """The exact product a b in int32, where b holds only -1, 0 and 1. Integers have no gradient."""
    require_within(b, -1, 1, "int8_int2_matmul", "b")
    # A GPU has no product of integers for all sizes, and floats hold these sums exactly.
    exact = torch.float32 if 128 * a.shape[1] <= 1 << 24 else torch.float64
    with without_autocast(a):
        return (a.to(exact) @ b.to(exact)).int()


def _liger(kernel: Any, a: Tensor, b: Tensor) -> Any:
    require_within(b, -1, 1, "int8_int2_matmul", "b")
    # A byte holds two bits from each quarter of the rows.
    first, second, third, fourth = (b + 1).to(torch.uint8).chunk(4)
    return kernel(a.contiguous(), first + 4 * second + 16 * third + 64 * fourth)


int8_int2_matmul.backend(
    LIGER,
    "ops.experimental.mm_int8int2:matmul(a, b)",
    _liger,
    supports=lambda a, b: (
        has_int32_offsets(a, b) and len(b) % 512 == 0 and len(a) * b.shape[1] < 1 << 31
    ),
)
