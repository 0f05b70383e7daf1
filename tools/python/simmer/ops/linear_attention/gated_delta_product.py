"""Siems et al. 2025, "DeltaProduct: Improving State-Tracking in Linear RNNs via Householder
Products".
"""

from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, RECURRENT, make_delta, make_log_decay
from simmer.ops.linear_attention._rules import delta


def _make_stable(k: Tensor, g: Tensor | None, beta: Tensor) -> None:
    make_delta(k, beta)
    if g is not None:
        make_log_decay(g)


@op(
    q="[n,t,h,dk]",
    k="[n,t*num_householder,h,dk]",
    v="[n,t*num_householder,h,dv]",
    g="[n,t,h]",
    beta="[n,t*num_householder,h]",
    state="[n,h,dk,dv]",
    rules=NOT_EMPTY
    | {"num_householder to be positive": lambda num_householder: num_householder > 0},
    constrain=_make_stable,
    cases=[
        "n=1 t=70 h=2 dk=16 dv=32 num_householder=2",
        "t=30 g=none num_householder=3",
        "n=2 t=3 dk=5 dv=4 state=none scale=0.7",
    ],
    typical=RECURRENT["typical"],
)
def gated_delta_product(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    num_householder: int,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(g) S, then `num_householder` times S += beta · kᵀ (v - k S), and o = scale · q S.

    As `gated_delta_rule`, but k, v and beta have that many consecutive rows for each step of q.
    """
    if g is not None:
        g = pad(g[:, :, None, :, None], (0, 0, 0, 0, 0, num_householder - 1)).flatten(1, 2)
    o, last = delta(q.repeat_interleave(num_householder, 1), k, v, g, beta, state, scale)
    return o[:, num_householder - 1 :: num_householder], last


gated_delta_product.backend(
    FLA,
    "ops.gated_delta_product.chunk:chunk_gated_delta_product"
    f"(q, k, v, g, beta, num_householder, {OPTIONS})",
    lambda kernel, q, k, v, g, beta, num_householder, state, scale: kernel(
        *alike(q, k, v), g, beta, num_householder, **options(state, scale)
    ),
    supports=lambda k, v: suits(k, v),
)
