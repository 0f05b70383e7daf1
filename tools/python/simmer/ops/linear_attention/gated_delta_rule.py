"""Yang et al. 2024, "Gated Delta Networks: Improving Mamba2 with Delta Rule"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_gated_delta
from simmer.ops.linear_attention._rules import delta


@op(**RECURRENT, g="[n,t,h]", beta="[n,t,h]", constrain=make_gated_delta)
def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(g) S, then S += beta · kᵀ (v - k S), and then o = scale · q S, at each step.

    As `gla`, but g and beta are [batch, steps, heads], and each k should have length one.
    """
    return delta(q, k, v, g[..., None], beta, state, scale)


gated_delta_rule.backend(
    FLA,
    f"ops.gated_delta_rule.chunk:chunk_gated_delta_rule(q, k, v, g, beta, {OPTIONS})",
    lambda kernel, q, k, v, g, beta, state, scale: kernel(
        *alike(q, k, v), g, beta, **options(state, scale)
    ),
    supports=suits,
)
# On Hopper, the kernel above refuses its backward pass under Triton 3.4 to 3.7.0.
gated_delta_rule.backend(
    FLA,
    f"ops.kda.chunk:chunk_kda(q, k, v, g, beta, {OPTIONS})",
    lambda kernel, q, k, v, g, beta, state, scale: kernel(
        *alike(q, k, v), g.float()[..., None].expand_as(k), beta, **options(state, scale)
    ),
    supports=suits,
    name="fla_kda",
)
