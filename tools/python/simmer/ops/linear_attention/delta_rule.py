"""Yang et al. 2024, "Parallelizing Linear Transformers with the Delta Rule over Sequence
Length".
"""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_delta
from simmer.ops.linear_attention._rules import delta


@op(**RECURRENT, beta="[n,t,h]", constrain=make_delta)
def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S += beta · kᵀ (v - k S), and then o = scale · q S, at each step.

    As `gated_delta_rule`, without the decay.
    """
    return delta(q, k, v, None, beta, state, scale)


delta_rule.backend(
    FLA,
    f"ops.delta_rule.chunk:chunk_delta_rule(q, k, v, beta, {OPTIONS})",
    lambda kernel, q, k, v, beta, state, scale: kernel(
        *alike(q, k, v), beta, **options(state, scale)
    ),
    supports=suits,
)
