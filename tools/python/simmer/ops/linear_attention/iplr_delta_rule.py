"""The delta rule for any transition of identity plus rank one, from flash-linear-attention."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_contraction
from simmer.ops.linear_attention._rules import low_rank


@op(**RECURRENT, a="[n,t,h,dk]", b="[n,t,h,dk]", constrain=make_contraction)
def iplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S += bᵀ (a S) + kᵀ v, and then o = scale · q S, at each step.

    As `rwkv7` without the decay. The delta rule has a = k and b = -beta · k.
    """
    return low_rank(q, k, v, a, b, None, state, scale)


iplr_delta_rule.backend(
    FLA,
    f"ops.generalized_delta_rule.iplr.chunk:chunk_iplr_delta_rule(q, k, v, a, b, {OPTIONS})",
    lambda kernel, q, k, v, a, b, state, scale: kernel(
        *alike(q, k, v, a, b), **options(state, scale)
    ),
    supports=suits,
    backward=False,
)
# The package's own chunked kernel has no backward pass, but that with a decay has.
iplr_delta_rule.backend(
    FLA,
    f"ops.generalized_delta_rule.dplr.chunk:chunk_dplr_delta_rule(q, k, v, a, b, gk, {OPTIONS})",
    lambda kernel, q, k, v, a, b, state, scale: kernel(
        *alike(q, k, v, a, b), torch.zeros_like(k), **options(state, scale)
    ),
    supports=suits,
    name="fla_dplr",
)
