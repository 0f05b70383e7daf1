"""Behrouz et al. 2024, "Titans: Learning to Memorize at Test Time", with a linear memory.

The update is flash-linear-attention's, so that models which were trained with it carry over. That
package has no kernel for the op, only plain PyTorch.
"""

import torch
from torch import Tensor

from simmer.ops._define import op, widened
from simmer.ops._operands import without_autocast
from simmer.ops.linear_attention._chunks import (
    in_chunks,
    joined,
    unit_lower_inverse,
)
from simmer.ops.linear_attention._inner_loss import gradient_terms, plus_its_norm
from simmer.ops.linear_attention._inputs import NOT_EMPTY, make_inner_model


def _make_stable(
    q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor, theta: Tensor, alpha: Tensor, eta: Tensor
) -> None:
    make_inner_model(q, k, v, w, b)
    theta.sigmoid_().mul_(0.001)
    alpha.sigmoid_().mul_(0.1)
    eta.sigmoid_().mul_(0.9)


def _products(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of x over the steps (s, t] of a chunk, as [t, s], and over [0, t]. A factor may be zero."""
    between = unit_lower_inverse(torch.diag_embed(-x[..., 1:, 0], -1))
    return between, between[..., :1] * x[..., :1, :]


def _shares(theta: Tensor, alpha: Tensor, eta: Tensor) -> tuple[Tensor, ...]:
    """How much of the chunk's first M and S, and of each kᵀ u, is in each step's M and S."""
    (carried, s_in_s), (summed, m_in_m) = _products(eta), _products(1 - alpha)
    u_in_s = -2 * carried * theta.mT
    return m_in_m, summed @ s_in_s, summed @ u_in_s, s_in_s, u_in_s


@op(
    q="[n,t,h,d]",
    k="[n,t,h,d]",
    v="[n,t,h,d]",
    w="[h,d]",
    b="[h,d]",
    theta="[n,t,h]",
    alpha="[n,t,h]",
    eta="[n,t,h]",
    state="[n,h,d,d]",
    momentum="[n,h,d,d]",
    rules=NOT_EMPTY
    | {
        "eps to be positive": lambda eps: eps > 0,
        "chunk_size to be positive": lambda chunk_size: chunk_size > 0,
    },
    constrain=_make_stable,
    cases=["n=1 t=37 h=2 d=16", "n=2 t=5 d=4 state=none momentum=none eps=0.1 chunk_size=3"],
    typical="n=4 t=2048 h=16 d=64 momentum=none",
)
def titans_linear(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    b: Tensor,
    theta: Tensor,
    alpha: Tensor,
    eta: Tensor,
    state: Tensor | None = None,
    momentum: Tensor | None = None,
    eps: float = 1e-6,
    chunk_size: int = 16,
) -> tuple[Tensor, Tensor, Tensor]:
    """S = eta S - 2 theta kᵀ u, M = (1 - alpha) M + S, and o = q M + norm(q M), at each step.

    norm is a layer norm with w and b. u is the gradient of ½ |norm(z) - (v - k)|² at z = k M, with
    the M of the chunk's start, except that its direct term is multiplied by the width where the
    true gradient divides it by z's deviation. Returns o and the last M and S.
    """
    batch, steps, heads, width = q.shape
    w, size = widened(w)[:, None], min(chunk_size, steps)
    b, zeros = b[:, None].to(w.dtype), w.new_zeros(batch, heads, width, width)
    memory, moment = (zeros if x is None else x.to(w.dtype) for x in (state, momentum))
    queries, keys, values, rate, lost, kept = (
        in_chunks(x, size).to(w.dtype)
        for x in (q, k, v, theta[..., None], alpha[..., None], eta[..., None])
    )
    outputs = []
    with without_autocast(q):
        tensors = queries, keys, values - keys, *_shares(rate, lost, kept)
        for chunk, parts in enumerate(zip(*(x.unbind(1) for x in tensors), strict=True)):
            q, k, target, m_in_m, s_in_m, u_in_m, s_in_s, u_in_s = parts
            by_unit, removed, factor = gradient_terms(k @ memory, target, w, b, eps)
            u = width * by_unit - removed * factor
            outputs.append(m_in_m * q @ memory + s_in_m * q @ moment + u_in_m * (q @ k.mT) @ u)
            last = (..., min(size, steps - chunk * size) - 1, None, slice(None))
            memory = m_in_m[last] * memory + s_in_m[last] * moment + u_in_m[last] * k.mT @ u
            moment = s_in_s[last] * moment + u_in_s[last] * k.mT @ u
    o = joined(plus_its_norm(torch.stack(outputs, 1), w, b, eps), steps)
    return o.to(v.dtype), memory, moment
