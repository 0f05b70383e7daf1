"""Yang et al. 2023, "Gated Linear Attention Transformers with Hardware-Efficient Training"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_log_decay
from simmer.ops.linear_attention._rules import additive


@op(**RECURRENT, g="[n,t,h,dk]", constrain=make_log_decay)
def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Gated linear attention: S = diag(exp(g)) S + kᵀ v, and then o = scale · q S, at each step.

    Tensors are [batch, steps, heads, width], and g is at most zero. Returns o and the last S.
    """
    return additive(q, k, v, g, state, scale)


gla.backend(
    FLA,
    f"ops.gla.chunk:chunk_gla(q, k, v, g, {OPTIONS})",
    lambda kernel, q, k, v, g, state, scale: kernel(*alike(q, k, v), g, **options(state, scale)),
    supports=suits,
)
