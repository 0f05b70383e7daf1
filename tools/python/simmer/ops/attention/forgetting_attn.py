"""Lin et al. 2025, "Forgetting Transformer: Softmax Attention with a Forget Gate"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.attention._queries import in_blocks
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    averaged,
    forgotten,
    make_forget_gates,
    operands,
    operands_by_head,
    recent,
    running_sums,
    scores_of,
    suits_fla,
    weights_of,
)


@op(
    q="[b,t,h,d]",
    k="[b,t,hk,d]",
    v="[b,t,hk,dv]",
    g="[b,t,h]",
    rules=GROUPED_HEADS,
    constrain=lambda g: make_forget_gates(g),
    cases=["b=2 t=20 h=4 hk=2 d=16 dv=32", "t=3 d=5 dv=4 softmax_scale=0.7"],
    typical="b=2 t=2048 h=16 hk=16 d=128 dv=128",
)
def forgetting_attn(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, softmax_scale: float | None = None
) -> Tensor:
    """Causal `attn` that adds g[j + 1] + … + g[i] to the score of query i and key j.

    g is [batch, steps, heads of q], and holds the finite logarithms of the forget gates.
    """

    def attend(start: int, stop: int, q: Tensor, k: Tensor, v: Tensor, sums: Tensor) -> Tensor:
        scores = scores_of(q[:, :, start:stop], k[:, :, :stop], softmax_scale)
        scores = scores + forgotten(sums, start, stop)
        return averaged(weights_of(scores, recent(stop, None, q.device, start)), v[:, :, :stop])

    return in_blocks(attend, *operands_by_head(q, k, v), running_sums(g))


forgetting_attn.backend(
    FLA,
    "ops.forgetting_attn.parallel:parallel_forgetting_attn(q, k, v, g, scale)",
    lambda kernel, q, k, v, g, softmax_scale: kernel(*operands(q, k, v), g.float(), softmax_scale),
    supports=suits_fla,
    saves_result=True,
)
