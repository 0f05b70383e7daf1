"""Zhang et al. 2024, "Gated Slot Attention for Efficient Linear-Time Sequence Modeling"."""

from typing import Any

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import alike, in_single, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV, make_log_decay
from simmer.ops.linear_attention._slots import slot_attention


def _make_averages(q: Tensor, k: Tensor, s: Tensor, g: Tensor) -> None:
    make_log_decay(g)
    s.sigmoid_().mul_(-2 * g.expm1())
    for x in (q, k):  # a saturated softmax would have no gradient to compare
        x.clamp_(-4, 4)


@op(
    **QKV,
    s="[n,t,h,m]",
    g="[n,t,h,m]",
    key_state="[n,h,dk,m]",
    value_state="[n,h,m,dv]",
    rules=NOT_EMPTY,
    constrain=_make_averages,
    cases=[
        "n=1 t=70 h=2 dk=16 dv=32 m=16",
        "n=2 t=3 dk=5 dv=4 m=3 key_state=none value_state=none scale=0.7",
    ],
    typical="n=4 t=2048 h=8 dk=128 dv=128 m=64 key_state=none value_state=none",
)
def gsa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    s: Tensor,
    g: Tensor,
    key_state: Tensor | None = None,
    value_state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """K = K diag(exp(g)) + kᵀ s and V = diag(exp(g)) V + sᵀ v, then o = softmax(scale · q K) V.

    s and g are [batch, steps, heads, slots]; in the paper, s = 1 - exp(g). Returns o and the last
    K and V.
    """
    return slot_attention(q, k, v, s, g, key_state, value_state, scale)


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    s: Tensor,
    g: Tensor,
    key_state: Any,
    value_state: Any,
    scale: float | None,
) -> Any:
    o, states = kernel(
        *alike(q, k, v, s), g, scale, (in_single(key_state), in_single(value_state)), True
    )
    return o, *states


gsa.backend(
    FLA,
    "ops.gsa.chunk:chunk_gsa(q, k, v, s, g, scale, initial_state, output_final_state)",
    _fla,
    supports=lambda q, v, s: suits(q, v) and suits(s, v),
)
