"""Oja 1982, "A simplified neuron model as a principal component analyzer", with a gate."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_gated_delta
from simmer.ops.linear_attention._rules import delta_states
from simmer.ops.linear_attention._states import scaled


@op(
    **RECURRENT,
    gv="[n,t,h,dv]",
    beta="[n,t,h]",
    constrain=lambda v, gv, beta: make_gated_delta(v, gv, beta),
)
def gated_oja_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gv: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = S diag(exp(gv)), then S += beta · (kᵀ - S vᵀ) v, and then o = scale · q S, at each step.

    As `kda` with the roles of keys and values exchanged, so each v should have length one.
    """
    states = delta_states(v, k.to(v.dtype), gv, beta, None if state is None else state.mT)
    return states.read_transposed(scaled(q, scale)).to(v.dtype), states.last.mT


gated_oja_rule.backend(
    FLA,
    f"ops.gated_oja_rule.chunk:chunk_gated_oja_rule(q, k, v, gv, beta, {OPTIONS})",
    lambda kernel, q, k, v, gv, beta, state, scale: kernel(
        *alike(q, k, v), gv, beta, **options(state, scale)
    ),
    supports=suits,
    saves_result=True,
)
