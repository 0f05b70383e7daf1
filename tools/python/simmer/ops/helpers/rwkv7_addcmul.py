"""Peng et al. 2025, "RWKV-7 'Goose' with Expressive Dynamic State Evolution"."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.helpers._sequences import is_tile

_MIX = "[d] | [1,1,d]"


@op(
    x="[n,t,d]",
    delta="[n,t,d]",
    xr=_MIX,
    xw=_MIX,
    xk=_MIX,
    xv=_MIX,
    xa=_MIX,
    xg=_MIX,
    cases=["n=2 t=19 d=40", "t=3 xr=[1,1,d]"],
    typical="n=8 t=2048 d=2048",
)
def rwkv7_addcmul(
    x: Tensor, delta: Tensor, xr: Tensor, xw: Tensor, xk: Tensor, xv: Tensor, xa: Tensor, xg: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """x + delta · m for each of the six vectors m, in the dtype of x.

    x is [batch, steps, channels], and delta is its `token_shift`.
    """
    wide, change = widened(x), widened(delta)
    r, w, k, v, a, g = ((wide + change * m).to(x.dtype) for m in (xr, xw, xk, xv, xa, xg))
    return r, w, k, v, a, g


rwkv7_addcmul.backend(
    FLA,
    "ops.rwkv7.fused_addcmul:fused_addcmul_rwkv7(hidden_states, delta, xr, xw, xk, xv, xa, xg)",
    lambda kernel, x, delta, xr, xw, xk, xv, xa, xg: kernel(
        x, delta, *(m.reshape(1, 1, -1) for m in (xr, xw, xk, xv, xa, xg))
    ),
    supports=lambda x: is_tile(x) and x.shape[1] > 1 and x.shape[2] <= 8192,
)
