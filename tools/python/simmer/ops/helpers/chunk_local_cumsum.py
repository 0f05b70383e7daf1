"""The running sum of log gates within chunks, as flash-linear-attention has it."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._sequences import CHUNK_SIZE, SEQUENCE, is_tile, local_sum


@op(
    x=SEQUENCE,
    rules=CHUNK_SIZE,
    cases=["n=2 t=37 h=2 d=5 chunk_size=16", "chunk_size=5", "x=[n,t,h] reverse=true scale=0.7"],
    typical="n=4 t=4096 h=16 d=128 chunk_size=64",
)
def chunk_local_cumsum(
    x: Tensor, chunk_size: int, reverse: bool = False, scale: float | None = None
) -> Tensor:
    """As `chunk_global_cumsum`, but the sum starts afresh in each chunk of steps."""
    return local_sum(x, chunk_size, reverse, scale)


chunk_local_cumsum.backend(
    FLA,
    "ops.utils.cumsum:chunk_local_cumsum(g, chunk_size, reverse, scale)",
    supports=is_tile,
    backward=False,
)
