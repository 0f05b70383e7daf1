"""Causal attention whose weights are squares of scores."""

from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._operands import without_autocast
from simmer.ops.linear_attention._chunks import (
    delayed,
    for_long_sums,
    in_chunks,
    joined,
    product,
)


def _outer(x: Tensor) -> Tensor:
    return (x[..., :, None] * x[..., None, :]).flatten(-2)


def squared_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Σ (q · k)² [v, 1] over the steps so far. The last column is the sum of the weights.

    Between chunks it is linear attention on outer products, whose width is a chunk's length.
    """
    steps = q.shape[1]
    size = min(steps, max(64, q.shape[3] ** 2))
    dtype = for_long_sums(v)
    q, k, v = (in_chunks(x, size) for x in (q, k, pad(v, (0, 1), value=1.0)))
    with without_autocast(v):
        result = product(product(q, k.mT, dtype).tril().square(), v, dtype)
        if size < steps:
            starts = delayed(product(_outer(k).mT, v, dtype).cumsum(1))
            result = result + product(_outer(q), starts, dtype)
    return joined(result, steps)
