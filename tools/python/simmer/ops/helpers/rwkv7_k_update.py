"""Peng et al. 2025, "RWKV-7 'Goose' with Expressive Dynamic State Evolution"."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.helpers._sequences import is_tile


@op(
    k="[n,t,d]",
    a="[n,t,d]",
    ka="[d] | [1,1,d]",
    cases=["n=2 t=19 d=40", "t=3 ka=[1,1,d]"],
    typical="n=8 t=2048 d=2048",
)
def rwkv7_k_update(k: Tensor, a: Tensor, ka: Tensor) -> Tensor:
    """The replacement key k · (1 + (a - 1) · ka), for k and a of [batch, steps, channels]."""
    return (widened(k) * (1 + (widened(a) - 1) * ka)).to(k.dtype)


rwkv7_k_update.backend(
    FLA,
    "ops.rwkv7.fused_k_update:fused_k_rwkv7(k, a, ka)",
    lambda kernel, k, a, ka: kernel(k, a, ka.reshape(1, 1, -1)),
    supports=lambda k: is_tile(k) and k.shape[1] > 1 and k.shape[2] <= 8192,
)
