"""Peng et al. 2021, "ABC: Attention with Bounded-memory Control"."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._chunks import delayed
from simmer.ops.linear_attention._fla import alike, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV
from simmer.ops.linear_attention._slots import slot_attention


def _make_unsaturated(q: Tensor, k: Tensor) -> None:
    for x in (q, k):  # a saturated softmax would have no gradient to compare
        x.clamp_(-4, 4)


@op(
    **QKV,
    s="[n,t,h,m]",
    rules=NOT_EMPTY,
    constrain=_make_unsaturated,
    cases=["n=1 t=70 h=2 dk=16 dv=32 m=16", "t=64", "n=2 t=3 dk=5 dv=4 m=3 scale=0.7"],
    typical="n=4 t=2048 h=8 dk=128 dv=128 m=64",
)
def abc(q: Tensor, k: Tensor, v: Tensor, s: Tensor, scale: float | None = None) -> Tensor:
    """Softmax attention over slots, each a mean of keys and values so far, weighted by exp(s).

    Tensors are [batch, steps, heads, width], and the width of s is the number of slots.
    """
    total = widened(s).logcumsumexp(1)
    g = delayed(total, total[:, 0]) - total
    return slot_attention(q, k, v, (s - total).exp(), g, None, None, scale)[0]


abc.backend(
    FLA,
    "ops.abc.chunk:chunk_abc(q, k, v, s)",
    lambda kernel, q, k, v, s: kernel(*alike(q, k, v, s))[0],
    supports=lambda q, v, s, scale: suits(q, v) and suits(s, v) and scale is None,
)
