"""The coarse branch of Yuan et al. 2025, "Native Sparse Attention"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.attention._blocks import RULES, complete, count_of, suits_fla_groups
from simmer.ops.attention._softmax import (
    averaged,
    operands,
    operands_by_head,
    scores_of,
    weights_or_zero,
)


@op(
    q="[b,t,h,d]",
    k="[b,blocks,hk,d]",
    v="[b,blocks,hk,dv]",
    rules=RULES
    | {
        "k to have a step for each block of q": lambda q, k, block_size: (
            k.shape[1] == count_of(q.shape[1], block_size)
        )
    },
    cases=[
        "b=1 t=70 blocks=3 h=16 hk=1 d=16 dv=16 block_size=32",
        "b=2 t=7 blocks=4 h=4 hk=2 d=5 dv=4 block_size=2 softmax_scale=0.7",
    ],
    typical="b=2 t=8192 blocks=128 h=32 hk=2 d=128 dv=128 block_size=64",
)
def nsa_compression(
    q: Tensor, k: Tensor, v: Tensor, block_size: int = 64, softmax_scale: float | None = None
) -> tuple[Tensor, Tensor]:
    """`attn` over one key and value for each block of steps, which a query sees once it has ended.

    Also returns the logsumexp of each query's scores as [batch, steps, heads], in at least fp32
    and without a gradient. Both are zero for a query that sees no block.
    """
    q, k, v = operands_by_head(q, k, v)
    scores, is_visible = scores_of(q, k, softmax_scale), complete(q.shape[2], block_size, q.device)
    totals = scores.detach().masked_fill(~is_visible, -torch.inf).logsumexp(-1)
    totals = totals.masked_fill(~is_visible[:, 0], 0)
    return averaged(weights_or_zero(scores, is_visible), v), totals.transpose(1, 2)


def _fla(kernel: Any, q: Tensor, k: Tensor, v: Tensor, block_size: int, softmax_scale: Any) -> Any:
    output, totals = kernel(*operands(q, k, v), q.shape[1], block_size, softmax_scale)
    return output, totals.detach()


nsa_compression.backend(
    FLA,
    "ops.nsa.compression:parallel_nsa_compression(q, k, v, TK, block_size, scale)",
    _fla,
    supports=suits_fla_groups,
)
