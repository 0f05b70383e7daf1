"""Peng et al. 2024, "Eagle and Finch: RWKV with Matrix-Valued States and Dynamic Recurrence"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import OPTIONS, alike, options, suits
from simmer.ops.linear_attention._inputs import RECURRENT, make_log_decay
from simmer.ops.linear_attention._states import States, scaled


@op(
    r="[n,t,h,dk]",
    k="[n,t,h,dk]",
    v="[n,t,h,dv]",
    w="[n,t,h,dk]",
    u="[h,dk]",
    state="[n,h,dk,dv]",
    rules={"r to have steps and a width": lambda r: r.shape[1] > 0 and r.shape[3] > 0},
    constrain=lambda w: make_log_decay(w),
    cases=RECURRENT["cases"],
    typical="n=4 t=2048 h=16 dk=64 dv=64 state=none",
)
def rwkv6(
    r: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    u: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """o = scale · r (S + diag(u) kᵀ v), and then S = diag(exp(w)) S + kᵀ v, at each step.

    As `gla`, but the step's own value has the weight u, of [heads, width].
    """
    r, states = scaled(r, scale), States(k, v, w, state)
    o = states.read_before(r) + (r * u * k).sum(-1, keepdim=True) * v
    return o.to(v.dtype), states.last


rwkv6.backend(
    FLA,
    f"ops.rwkv6.chunk:chunk_rwkv6(r, k, v, w, u, {OPTIONS})",
    lambda kernel, r, k, v, w, u, state, scale: kernel(
        *alike(r, k, v), w, u, **options(state, scale)
    ),
    supports=lambda r, v: suits(r, v),
)
