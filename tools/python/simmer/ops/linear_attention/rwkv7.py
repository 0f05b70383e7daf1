"""Peng et al. 2025, "RWKV-7 'Goose' with Expressive Dynamic State Evolution"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_contraction
from simmer.ops.linear_attention._rules import low_rank


def _make_stable(w: Tensor, a: Tensor, b: Tensor) -> None:
    w.sigmoid_().mul_(-0.6)  # the paper's range
    make_contraction(a, b)


@op(
    r="[n,t,h,dk]",
    w="[n,t,h,dk]",
    k="[n,t,h,dk]",
    v="[n,t,h,dv]",
    a="[n,t,h,dk]",
    b="[n,t,h,dk]",
    state="[n,h,dk,dv]",
    rules={"r to have steps": lambda r: r.shape[1] > 0},
    constrain=_make_stable,
    cases=RECURRENT["cases"],
    typical="n=4 t=2048 h=16 dk=64 dv=64 state=none",
)
def rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    state: Tensor | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """S = (diag(exp(w)) + bᵀ a) S + kᵀ v, and then o = scale · r S, at each step.

    Tensors are [batch, steps, heads, width], and w is at most zero. Returns o and the last S.
    """
    return low_rank(r, k, v, a, b, w, state, scale)


rwkv7.backend(
    FLA,
    f"ops.rwkv7.chunk:chunk_rwkv7(r, w, k, v, a, b, {OPTIONS})",
    lambda kernel, r, w, k, v, a, b, state, scale: kernel(
        r.to(v.dtype), w, *alike(r, k, v, a, b)[1:], **options(state, scale)
    ),
    supports=lambda r, v: suits(r, v),
)
