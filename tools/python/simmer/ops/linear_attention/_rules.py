"""The recurrences that several ops share, as cases of `States`. Each returns q S and the last S."""

import torch
from torch import Tensor

from simmer.ops._define import widened
from simmer.ops.linear_attention._chunks import interleaved
from simmer.ops.linear_attention._states import States, scaled


def additive(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor | None, state: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """S = diag(exp(g)) S + kᵀ v."""
    states = States(k, v, g, state)
    return states.read(scaled(q, scale)).to(v.dtype), states.last


def delta_states(
    k: Tensor, v: Tensor, g: Tensor | None, beta: Tensor, state: Tensor | None
) -> States:
    """S = diag(exp(g)) S, and then S += beta · kᵀ (v - k S)."""
    rate = widened(beta)[..., None]
    p = rate * k if g is None else rate * k * widened(g).exp()
    return States(k, rate * v, g, state, p, v.dtype)


def delta(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    state: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    states = delta_states(k, v, g, beta, state)
    return states.read(scaled(q, scale)).to(v.dtype), states.last


def low_rank(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    g: Tensor | None,
    state: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """S = (diag(exp(g)) + bᵀ a) S + kᵀ v, as one step for the first term and one for the second."""
    states = States(
        interleaved(b, k),
        interleaved(torch.zeros_like(v), v),
        None if g is None else interleaved(g, torch.zeros_like(g)),
        state,
        interleaved(-a, torch.zeros_like(a)),
    )
    return states.read(scaled(q, scale).repeat_interleave(2, 1))[:, 1::2].to(v.dtype), states.last
