"""The compression of keys and values in Yuan et al. 2025, "Native Sparse Attention", as a mean."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.helpers._sequences import CHUNK_SIZE, is_tile
from simmer.ops.linear_attention._chunks import in_groups


@op(
    x="[n,t,h,d]",
    rules=CHUNK_SIZE,
    cases=["n=2 t=37 h=2 d=5 chunk_size=16", "t=10 chunk_size=5"],
    typical="n=4 t=4096 h=16 d=128 chunk_size=64",
)
def mean_pooling(x: Tensor, chunk_size: int) -> Tensor:
    """The mean of each chunk of steps of [batch, steps, heads, width]. The last may be shorter."""
    steps = x.shape[1]
    counts = (steps - torch.arange(0, steps, chunk_size, device=x.device)).clamp_max(chunk_size)
    sums = in_groups(widened(x), max(1, min(chunk_size, steps))).sum(2)
    return (sums / counts[:, None, None]).to(x.dtype)


mean_pooling.backend(FLA, "ops.utils.pooling:mean_pooling(x, chunk_size)", supports=is_tile)
