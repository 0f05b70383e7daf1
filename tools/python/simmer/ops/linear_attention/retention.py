"""Sun et al. 2023, "Retentive Network: A Successor to Transformer for Large Language Models"."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT
from simmer.ops.linear_attention._rules import additive


@op(**RECURRENT)
def retention(
    q: Tensor, k: Tensor, v: Tensor, state: Tensor | None = None, scale: float | None = None
) -> tuple[Tensor, Tensor]:
    """S = (1 - 2^(-5 - head)) S + kᵀ v, and then o = scale · q S, at each step.

    As `gla`, with a fixed decay for each head. The heads count from zero.
    """
    head = widened(q.new_zeros(())) + torch.arange(q.shape[2], device=q.device)
    g = torch.log1p(-torch.exp2(-5 - head))
    return additive(q, k, v, g[:, None].expand(1, q.shape[1], -1, 1), state, scale)


retention.backend(
    FLA,
    f"ops.retention.chunk:chunk_retention(q, k, v, {OPTIONS})",
    lambda kernel, q, k, v, state, scale: kernel(*alike(q, k, v), **options(state, scale)),
    supports=suits,
)
