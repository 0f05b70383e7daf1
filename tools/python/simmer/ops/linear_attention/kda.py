"""Kimi Team 2025, "Kimi Linear: An Expressive, Efficient Attention Architecture"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_gated_delta
from simmer.ops.linear_attention._rules import delta


@op(**RECURRENT, g="[n,t,h,dk]", beta="[n,t,h]", constrain=make_gated_delta)
def kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = diag(exp(g)) S, then S += beta · kᵀ (v - k S), and then o = scale · q S, at each step.

    As `gated_delta_rule`, but g has the shape of k. `kda_gate` computes it.
    """
    return delta(q, k, v, g, beta, state, scale)


kda.backend(
    FLA,
    f"ops.kda.chunk:chunk_kda(q, k, v, g, beta, {OPTIONS})",
    lambda kernel, q, k, v, g, beta, state, scale: kernel(
        *alike(q, k, v), g, beta, **options(state, scale)
    ),
    supports=suits,
)
