"""Tilde's Wall attention, as flash-linear-attention documents it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op, widened
from simmer.ops._operands import is_being_captured, is_not_double
from simmer.ops.attention._queries import in_blocks
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    averaged,
    forgotten,
    in_chunks,
    make_forget_gates,
    operands,
    operands_by_head,
    recent,
    running_sums,
    scale_of,
    suits_tiles,
)

_CHUNK = 32
# The kernel undoes the decay of one of its tiles in fp32, and silently caps it at 2¹¹⁰.
_FLA_TILE, _FLA_MOST_DECAY = 64, 64.0


def _decayed_scores(q: Tensor, k: Tensor, g: Tensor, scale: float) -> Tensor:
    """For the queries of the last steps. No exponent is positive, so no decay can overflow.

    The scores of the future are arbitrary.
    """
    queries, steps, dtype = q.shape[2], k.shape[2], q.dtype
    first = (steps - queries) // _CHUNK
    q, k, g = in_chunks(q, _CHUNK) * scale, in_chunks(k, _CHUNK), in_chunks(g, _CHUNK)
    chunks = torch.arange(k.shape[2], device=q.device)
    own = chunks[first:, None]
    # Within a chunk, each pair has its own decay.
    inside = g[:, :, first:].cumsum(-2)
    is_future = ~recent(_CHUNK, None, q.device).unsqueeze(-1)
    decay = (inside.unsqueeze(-2) - inside.unsqueeze(-3)).masked_fill(is_future, 0).exp()
    near = (q.unsqueeze(-2) * k[:, :, first:].unsqueeze(-3) * decay).sum(-1)
    # An earlier key decays up to the start of the query's chunk, and the query from there.
    total = g.flatten(2, 3).cumsum(-2)
    starts = functional.pad(total, (0, 0, 1, 0))[:, :, first * _CHUNK : -1 : _CHUNK]
    is_later = (own <= chunks.repeat_interleave(_CHUNK)).unsqueeze(-1)
    decay = (starts.unsqueeze(-2) - total.unsqueeze(-3)).masked_fill(is_later, 0).exp()
    keys = (k.flatten(2, 3).unsqueeze(2) * decay).to(dtype)
    far = widened((q * inside.exp()).to(dtype) @ keys.mT).unflatten(-1, (-1, _CHUNK))
    scores = torch.where((own == chunks)[:, None, :, None], near.unsqueeze(-2), far)
    return scores.flatten(4).flatten(2, 3)[..., :queries, :steps]


@op(
    q="[b,t,h,d]",
    k="[b,t,hk,d]",
    v="[b,t,hk,dv]",
    g="[b,t,h,d]",
    g_scalar="[b,t,h]",
    sink_bias="[h]",
    rules=GROUPED_HEADS
    | {"window_size to be positive": lambda window_size: window_size is None or window_size > 0},
    constrain=lambda g, g_scalar: make_forget_gates(g, g_scalar),
    cases=[
        "b=1 t=70 h=2 hk=1 d=16 dv=32",
        "b=2 t=9 g_scalar=none sink_bias=none softmax_scale=0.7 window_size=4",
    ],
    typical="b=1 t=2048 h=8 hk=8 d=64 dv=64 g_scalar=none sink_bias=none",
)
def wall_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    g_scalar: Tensor | None = None,
    sink_bias: Tensor | None = None,
    softmax_scale: float | None = None,
    window_size: int | None = None,
) -> Tensor:
    """Causal `attn` whose score is scale · sum(q[i] * k[j] * exp(g[j + 1] + … + g[i])).

    g has the sizes of q, and is finite and at most zero. g_scalar is the gate of `forgetting_attn`.
    sink_bias is each head's score for one more key, whose value is zero. With window_size, a query
    sees only so many keys, its own included.
    """

    def attend(start: int, stop: int, *tensors: Any) -> Tensor:
        q, k, v, g = (each[:, :, :stop] for each in tensors[:4])
        sums, sink_bias = tensors[4:]
        scores = _decayed_scores(q[:, :, start:], k, g, scale_of(q, softmax_scale))
        scores = scores if sums is None else scores + forgotten(sums, start, stop)
        scores = scores.masked_fill(~recent(stop, window_size, q.device, start), -torch.inf)
        if sink_bias is None:
            return averaged(scores.softmax(-1), v)
        sinks = widened(sink_bias)[:, None, None].expand(*scores.shape[:3], 1)
        return averaged(torch.cat([scores, sinks], -1).softmax(-1)[..., :-1], v)

    gates = g.transpose(1, 2), running_sums(g_scalar)
    return in_blocks(attend, *operands_by_head(q, k, v), *gates, sink_bias)


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    g_scalar: Tensor | None,
    sink_bias: Tensor | None,
    softmax_scale: float | None,
    window_size: int | None,
) -> Any:
    q, k, v = operands(q, k, v)
    # Gates may grow steeper than those that were validated, so each call waits to see them.
    decay = in_chunks(g.detach().transpose(1, 2), _FLA_TILE).abs().sum(-2).amax()
    if v.dtype == torch.float16 or is_being_captured(g) or not decay <= _FLA_MOST_DECAY:
        return wall_attn.reference(q, k, v, g, g_scalar, sink_bias, softmax_scale, window_size)
    options = {"scale": softmax_scale, "window_size": window_size}
    sinks = None if sink_bias is None else sink_bias.float()
    return kernel(q, k, v, g, g_scalar=g_scalar, sink_bias=sinks, **options)


wall_attn.backend(
    FLA,
    "ops.wall_attn.parallel:parallel_wall_attn("
    "q, k, v, g, g_scalar=, sink_bias=, scale=, window_size=)",
    _fla,
    supports=lambda q, v, g, g_scalar: (
        v.dtype != torch.float16 and is_not_double(v, g, g_scalar) and suits_tiles(q, v)
    ),
    saves_result=True,
)
