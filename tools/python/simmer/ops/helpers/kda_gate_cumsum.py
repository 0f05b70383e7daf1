"""Kimi Team 2025, "Kimi Linear: An Expressive, Efficient Attention Architecture"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._gates import GATE, decay_gate
from simmer.ops.helpers._sequences import CHUNK_SIZE, is_tile, local_sum


@op(
    g="[n,t,h,d]",
    **GATE,
    rules=CHUNK_SIZE,
    cases=["n=2 t=37 h=2 d=12 chunk_size=16", "dt_bias=none scale=0.7 lower_bound=-5.0"],
    typical="n=4 t=4096 h=16 d=128 chunk_size=64",
)
def kda_gate_cumsum(
    g: Tensor,
    A_log: Tensor,
    chunk_size: int,
    scale: float | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
) -> Tensor:
    """The `chunk_local_cumsum` of `kda_gate`, for g of [batch, steps, heads, width]."""
    return local_sum(decay_gate(g, A_log, dt_bias, lower_bound), chunk_size, False, scale)


kda_gate_cumsum.backend(
    FLA,
    "ops.common.gate:chunk_gate_cumsum_fwd(g, A_log, dt_bias, chunk_size, scale, lower_bound)",
    lambda kernel, g, A_log, chunk_size, scale, dt_bias, lower_bound: kernel(
        g, A_log, dt_bias, chunk_size, scale, lower_bound
    ),
    supports=lambda g, chunk_size: is_tile(g, chunk_size),
    backward=False,
)
