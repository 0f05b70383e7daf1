"""Aksenov et al. 2024, "Linear Transformers with Learnable Kernel Functions are Better
In-Context Models".
"""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import alike, suits_features
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV
from simmer.ops.linear_attention._squared import squared_attention
from simmer.ops.linear_attention._states import scaled


def _make_weighty(q: Tensor, k: Tensor) -> None:
    for x in (q, k):  # the first step's only weight must not vanish, since it divides
        x.clamp_(-4, 4).abs_()


@op(
    **QKV,
    rules=NOT_EMPTY | {"eps to be at least 0": lambda eps: eps >= 0},
    constrain=_make_weighty,
    cases=[
        "n=1 t=70 h=2 dk=16 dv=32",
        "normalize=false scale=1.0",
        "n=2 t=70 dk=3 dv=4 scale=0.7 eps=0.1",
    ],
    typical="n=4 t=2048 h=16 dk=16 dv=64",
)
def rebased(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    normalize: bool = True,
    eps: float = 1e-5,
) -> Tensor:
    """Causal attention with the weights (scale · q · k)².

    Tensors are [batch, steps, heads, width]. With `normalize`, the result is divided by the sum of
    the weights plus eps. The paper's learned normalisation of q and k comes before this op.
    """
    sums = squared_attention(scaled(q, scale), k, v)
    o, total = sums[..., :-1], sums[..., -1:]
    return (o / (total + eps) if normalize else o).to(v.dtype)


rebased.backend(
    FLA,
    "ops.rebased.parallel:parallel_rebased(q, k, v, eps, use_scale, use_normalize)",
    lambda kernel, q, k, v, scale, normalize, eps: kernel(
        *alike(q, k, v), eps, scale is None, normalize
    ),
    supports=lambda q, v, scale: suits_features(q, v) and scale in (None, 1),
)
