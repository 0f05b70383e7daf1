"""Peng et al. 2023, "RWKV: Reinventing RNNs for the Transformer Era"."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._chunks import delayed, scan
from simmer.ops.linear_attention._fla import fits_launch


def _make_valid(w: Tensor, state: Tensor | None) -> None:
    w.tanh_().mul_(4).sub_(2)
    if state is not None:
        state[:, 1].abs_().add_(1)


def _first(k: Tensor, state: Tensor | None) -> Tensor:
    if state is not None:
        return widened(state)
    return pad(widened(k.new_zeros(k.shape[0], 2, k.shape[2])), (0, 0, 0, 1), value=-1e38)


@op(
    w="[d]",
    u="[d]",
    k="[n,t,d]",
    v="[n,t,d]",
    state="[n,3,d]",
    rules={"k to have steps": lambda k: k.shape[1] > 0},
    constrain=_make_valid,
    cases=["n=2 t=21 d=40", "t=3 d=5 state=none"],
    typical="n=8 t=1024 d=1024 state=none",
)
def rwkv4(
    w: Tensor, u: Tensor, k: Tensor, v: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """o = (A + exp(u + k) v) / (B + exp(u + k)), then A = d A + exp(k) v and B = d B + exp(k).

    The decay d is exp(-exp(w)), and k and v are [batch, steps, channels]. Returns o and the last
    state. That is [batch, 3, channels], with A / exp(m), B / exp(m) and the largest exponent m.
    """
    k, first = widened(k), _first(k, state)
    g = -widened(w).exp().expand(1, k.shape[1], -1)
    m = scan(g, k, first[:, 2], lambda g, m, k: torch.maximum(g + m, k))
    m_before = delayed(m, first[:, 2])
    terms = torch.stack([v, torch.ones_like(v)], 2)
    sums = scan((g + m_before - m)[:, :, None], (k - m).exp()[:, :, None] * terms, first[:, :2])
    lead = (u + k - m_before)[:, :, None]
    above, below = (
        (-lead).sigmoid() * delayed(sums, first[:, :2]) + lead.sigmoid() * terms
    ).unbind(2)
    return (above / below).to(v.dtype), torch.cat([sums[:, -1], m[:, -1:]], 1)


def _fla(kernel: Any, w: Tensor, u: Tensor, k: Tensor, v: Tensor, state: Tensor | None) -> Any:
    # In fp32, since it keeps every step's state in the dtype of k.
    o, last = kernel(w, u, k.float(), v.float(), _first(k, state)[:, :, None])
    return o.to(v.dtype), last[:, :, 0].clone()


rwkv4.backend(
    FLA,
    "ops.rwkv4.fused_recurrent:fused_recurrent_rwkv4(w, u, k, v, state)",
    _fla,
    supports=lambda k, v: fits_launch(k) and k.shape[2] < 1 << 20 and v.element_size() <= 4,
)
