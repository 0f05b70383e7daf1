"""Yang et al. 2023, "Gated Linear Attention Transformers with Hardware-Efficient Training"."""

from torch import Tensor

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


@op(
    q="[b,t,h,dk]",
    k="[b,t,h,dk]",
    v="[b,t,h,dv]",
    g="[b,t,h,dk]",
    state="[b,h,dk,dv]",
    rules={"q to have at least one step": lambda q: q.shape[1] > 0},
    constrain=make_log_decay,
    cases=["b=1 t=20 h=2 dk=16 dv=32", "b=2 t=3 dk=5 dv=4 state=none scale=0.7"],
    typical="b=4 t=2048 h=8 dk=128 dv=128 state=none",
)
def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Gated linear attention: S = diag(exp(g)) S + kᵀ v, and then o = scale · q S, at each step.

    Tensors are [batch, steps, heads, width], and g is at most zero. Returns o and the last S.
    """
    state, outputs = first_state(q, v, state), []
    for queries, keys, values, gates in chunks(16, q, k, v, g):
        total = gates.cumsum(-2)
        pairs = queries.unsqueeze(-2) * keys.unsqueeze(-3) * decay_between_steps(total)
        from_state = product(queries * total.exp(), state, v.dtype)
        outputs.append(from_state + product(pairs.sum(-1), values, v.dtype))
        state = advanced(state, total, keys, values, v.dtype)
    return joined(outputs, q, v, scale), state


gla.backend(
    FLA,
    "ops.gla.chunk:chunk_gla(q, k, v, g, scale, initial_state, output_final_state)",
    lambda kernel, q, k, v, g, state, scale: kernel(
        q, k, v, g, scale, None if state is None else state.float(), True
    ),
    supports=suits_fla,
)
