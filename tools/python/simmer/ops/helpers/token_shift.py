"""The token shift of Peng et al. 2023, "RWKV: Reinventing RNNs for the Transformer Era"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._sequences import is_tile
from simmer.ops.linear_attention._chunks import delayed


@op(
    x="[n,t,d]",
    x_prev="[n,d]",
    cases=["n=2 t=70 d=40", "t=1", "t=3 d=5 x_prev=none"],
    typical="n=8 t=2048 d=2048 x_prev=none",
)
def token_shift(x: Tensor, x_prev: Tensor | None = None) -> Tensor:
    """The step before, minus this one, for x of [batch, steps, channels].

    Before the first step comes `x_prev`, or zero.
    """
    return delayed(x, x_prev) - x


token_shift.backend(
    FLA,
    "modules.token_shift.ops:token_shift(x, cache=)",
    lambda kernel, x, x_prev: kernel(x, cache=None if x_prev is None else x_prev.to(x.dtype)),
    supports=lambda x: is_tile(x),
)
