"""Arora et al. 2024, "Simple linear attention language models balance the recall-throughput
tradeoff".
"""

from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._fla import alike, suits_features
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV
from simmer.ops.linear_attention._squared import squared_attention
from simmer.ops.linear_attention._states import scaled


@op(
    **QKV,
    rules=NOT_EMPTY,
    constrain=lambda q: q.clamp_(-4, 4),
    cases=["n=1 t=70 h=2 dk=16 dv=32", "normalize=false", "n=2 t=70 dk=3 dv=4 scale=0.7"],
    typical="n=4 t=2048 h=16 dk=16 dv=64",
)
def based(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None = None, normalize: bool = True
) -> Tensor:
    """Causal attention with the weights 1 + s + s² / 2, for s = scale · q · k.

    Tensors are [batch, steps, heads, width]. With `normalize`, the result is divided by the sum of
    the weights plus 1e-6.
    """
    q, k, with_ones = (pad(x, (0, 1), value=1.0) for x in (scaled(q, scale), k, widened(v)))
    sums = (
        squared_attention(q, k, v) + with_ones.cumsum(1)
    ) / 2  # the weight is ((s + 1)² + 1) / 2
    o, total = sums[..., :-1], sums[..., -1:]
    return (o / (total + 1e-6) if normalize else o).to(v.dtype)


based.backend(
    FLA,
    "ops.based.parallel:parallel_based(q, k, v, scale, use_norm)",
    lambda kernel, q, k, v, scale, normalize: kernel(*alike(q, k, v), scale, normalize),
    supports=suits_features,
)
