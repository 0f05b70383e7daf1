"""Hu et al. 2025, "Comba: Improving Bilinear RNNs with Closed-loop Control"."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_gated_delta
from simmer.ops.linear_attention._states import States, scaled


def _make_stable(k: Tensor, p: Tensor, g: Tensor, beta: Tensor) -> None:
    make_gated_delta(k, g, beta)
    p.sigmoid_().mul_(k * g.exp()[..., None])


@op(**RECURRENT, p="[n,t,h,dk]", g="[n,t,h]", beta="[n,t,h]", constrain=_make_stable)
def comba(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: Tensor,
    g: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(g) S + beta · kᵀ (v - p S), and then o = scale · q S, at each step.

    As `gated_delta_rule`, but a key of its own, p, reads the state, and before that decays.
    """
    rate = widened(beta)[..., None]
    states = States(k, rate * v, g[..., None], state, rate * p, v.dtype)
    return states.read(scaled(q, scale)).to(v.dtype), states.last


comba.backend(
    FLA,
    f"ops.comba.chunk:chunk_comba(q, k, v, p, g, beta, {OPTIONS})",
    lambda kernel, q, k, v, p, g, beta, state, scale: kernel(
        *alike(q, k, v, p), g, beta, **options(state, scale)
    ),
    supports=suits,
)
