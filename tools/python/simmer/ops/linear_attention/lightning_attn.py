"""Qin et al. 2024, "Lightning Attention-2", with the decay of TransNormerLLM."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV, RECURRENT
from simmer.ops.linear_attention._rules import additive


@op(
    **QKV,
    state="[n,h,dk,dv]",
    rules=NOT_EMPTY
    | {
        "layer_idx to be at least 0 and below num_layers": lambda layer_idx, num_layers: (
            0 <= layer_idx < num_layers
        )
    },
    cases=[f"{case} layer_idx=11 num_layers=12" for case in RECURRENT["cases"]],
    typical=RECURRENT["typical"],
)
def lightning_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layer_idx: int,
    num_layers: int,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(-8 · head / heads · (1 - layer_idx / num_layers)) S + kᵀ v, and o = scale · q S.

    As `gla`, with a fixed decay for each head and layer. Both count from zero.
    """
    head = widened(q.new_zeros(())) + torch.arange(q.shape[2], device=q.device)
    g = -8 * head / q.shape[2] * (1 - layer_idx / num_layers)
    return additive(q, k, v, g[:, None].expand(1, q.shape[1], -1, 1), state, scale)


lightning_attn.backend(
    FLA,
    f"ops.lightning_attn.chunk:chunk_lightning_attn(q, k, v, layer_idx, num_layers, {OPTIONS})",
    lambda kernel, q, k, v, layer_idx, num_layers, state, scale: kernel(
        *alike(q, k, v), layer_idx, num_layers, **options(state, scale)
    ),
    supports=suits,
)
