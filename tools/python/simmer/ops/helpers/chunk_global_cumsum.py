"""The running sum of log gates over a whole sequence, as flash-linear-attention has it."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._sequences import SEQUENCE, is_tile, running_sum


@op(
    x=SEQUENCE,
    cases=["n=2 t=70 h=2 d=5", "x=[n,t,h] reverse=true scale=0.7"],
    typical="n=4 t=4096 h=16 d=128",
)
def chunk_global_cumsum(x: Tensor, reverse: bool = False, scale: float | None = None) -> Tensor:
    """scale times the sum of x up to each step, or with `reverse` from it on, in at least fp32.

    x is [batch, steps, heads], and may have a width too.
    """
    return running_sum(x, 1, reverse, scale)


chunk_global_cumsum.backend(
    FLA,
    "ops.utils.cumsum:chunk_global_cumsum(s, reverse, scale=)",
    lambda kernel, x, reverse, scale: kernel(x, reverse, scale=scale),
    supports=lambda x: is_tile(x),
    backward=False,
)
