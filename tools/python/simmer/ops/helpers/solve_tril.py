"""The inverse in the delta rule's chunked form: Yang et al. 2024, "Gated Delta Networks"."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._sequences import is_tile
from simmer.ops.linear_attention._chunks import in_chunks, joined, unit_lower_inverse


@op(
    a="[n,t,h,c]",
    rules={"a to have a width": lambda a: a.shape[3] > 0},
    constrain=lambda a: a.tanh_().div_(a.shape[3] ** 0.5),
    cases=["n=2 t=37 h=2 c=16", "n=1 t=70 c=64", "n=1 t=40 c=32", "t=4 c=3"],
    typical="n=4 t=4096 h=16 c=64",
)
def solve_tril(a: Tensor) -> Tensor:
    """(I + A)⁻¹ for each chunk and head, in at least fp32.

    a is [batch, steps, heads, chunk size], so that a chunk's steps are the rows of a square. A is
    the part of that below the diagonal. The result has the same layout.
    """
    return joined(unit_lower_inverse(in_chunks(a, a.shape[3])), a.shape[1])


def _below_diagonal(a: Tensor) -> Tensor:
    size = a.shape[3]
    row = torch.arange(a.shape[1], device=a.device)[:, None, None] % size
    return a.where(row > torch.arange(size, device=a.device), 0)


solve_tril.backend(
    FLA,
    "ops.utils.solve_tril:solve_tril(A)",
    lambda kernel, a: kernel(_below_diagonal(a)),  # it would read the rest too
    supports=lambda a: is_tile(a) and a.shape[3] in (16, 32, 64),
    backward=False,
)
