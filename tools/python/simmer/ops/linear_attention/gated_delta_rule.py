"""Yang et al. 2024, "Gated Delta Networks: Improving Mamba2 with Delta Rule"."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._chunks import (
    advanced,
    chunks,
    decay_between_steps,
    first_state,
    joined,
    make_log_decay,
    product,
    suits_fla,
)


def _constrain(k: Tensor, g: Tensor, beta: Tensor) -> None:
    make_log_decay(g)
    k.copy_(normalize(k, dim=-1))
    beta.sigmoid_()


@op(
    q="[b,t,h,dk]",
    k="[b,t,h,dk]",
    v="[b,t,h,dv]",
    g="[b,t,h]",
    beta="[b,t,h]",
    state="[b,h,dk,dv]",
    rules={"q to have at least one step": lambda q: q.shape[1] > 0},
    constrain=_constrain,
    cases=["b=1 t=70 h=2 dk=16 dv=32", "b=2 t=3 dk=5 dv=4 state=none scale=0.7"],
    typical="b=4 t=2048 h=8 dk=128 dv=128 state=none",
)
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
    state, outputs = first_state(q, v, state), []
    for queries, keys, values, gates, rates in chunks(64, q, k, v, g[..., None], beta[..., None]):
        total = gates.cumsum(-2)
        decay = decay_between_steps(total).squeeze(-1)
        # What a step writes depends on what the earlier ones have written: a triangular system.
        overlap = rates * decay * product(keys, keys.mT, v.dtype)
        missing = rates * (values - product(keys * total.exp(), state, v.dtype))
        written = torch.linalg.solve_triangular(overlap, missing, upper=False, unitriangular=True)
        scores = decay * product(queries, keys.mT, v.dtype)
        from_state = product(queries * total.exp(), state, v.dtype)
        outputs.append(from_state + product(scores, written, v.dtype))
        state = advanced(state, total, keys, written, v.dtype)
    return joined(outputs, q, v, scale), state


gated_delta_rule.backend(
    FLA,
    "ops.gated_delta_rule.chunk:chunk_gated_delta_rule"
    "(q, k, v, g, beta, scale, initial_state, output_final_state)",
    lambda kernel, q, k, v, g, beta, state, scale: kernel(
        q, k, v, g, beta, scale, None if state is None else state.float(), True
    ),
    supports=suits_fla,
)
