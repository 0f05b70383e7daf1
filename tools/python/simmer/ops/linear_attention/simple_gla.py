"""Gated linear attention with one gate a head, as in Dao and Gu 2024, "Transformers are SSMs"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_log_decay
from simmer.ops.linear_attention._rules import additive


@op(**RECURRENT, g="[n,t,h]", constrain=make_log_decay)
def simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(g) S + kᵀ v, and then o = scale · q S, at each step.

    As `gla`, but g is [batch, steps, heads].
    """
    return additive(q, k, v, g[..., None], state, scale)


simple_gla.backend(
    FLA,
    f"ops.simple_gla.chunk:chunk_simple_gla(q, k, v, g, {OPTIONS})",
    lambda kernel, q, k, v, g, state, scale: kernel(*alike(q, k, v), g, **options(state, scale)),
    supports=suits,
)
# On Hopper, the kernel above refuses its backward pass under Triton 3.4 to 3.7.0.
simple_gla.backend(
    FLA,
    f"ops.gla.chunk:chunk_gla(q, k, v, g, {OPTIONS})",
    lambda kernel, q, k, v, g, state, scale: kernel(
        *alike(q, k, v), g.float()[..., None].expand_as(k), **options(state, scale)
    ),
    supports=suits,
    name="fla_gla",
)
