"""Yang et al. 2025, "PaTH Attention", with the forget gate of flash-linear-attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op, widened
from simmer.ops._operands import without_autocast
from simmer.ops.attention._queries import blocks_of
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    averaged,
    by_head,
    forgotten,
    make_forget_gates,
    operands,
    operands_by_head,
    recent,
    running_sums,
    scale_of,
    scores_of,
    suits_fla,
    weights_of,
)

_CHUNK = 128


def _reflected_scores(
    q: Tensor, k: Tensor, w: Tensor, beta: Tensor, keys: Tensor
) -> tuple[Tensor, Tensor]:
    """Unscaled. The `keys` so far pass through the reflections of one chunk at a time."""
    earlier, rows = keys.shape[2], []
    steps = earlier + q.shape[2]
    for start in range(0, q.shape[2], _CHUNK):
        queries, new_keys, normals, rates = (
            x[:, :, start : start + _CHUNK] for x in (q, k, w, beta)
        )
        keys = torch.cat([keys, widened(new_keys)], 2)
        # How much of its normal a step takes from a key depends on the earlier steps' takings.
        taken = torch.linalg.solve_triangular(
            rates * normals @ normals.mT,
            (rates * normals @ keys.mT).tril(earlier + start - 1),
            upper=False,
            unitriangular=True,
        )
        lost = (widened(queries) @ normals.mT).tril().to(q.dtype) @ taken.to(q.dtype)
        scores = scores_of(queries, keys.to(q.dtype), 1.0) - lost
        rows.append(functional.pad(scores, (0, steps - keys.shape[2])))
        keys = keys - taken.mT @ normals
    return torch.cat(rows, 2), keys


def _make_reflections(w: Tensor, beta: Tensor, g: Tensor | None) -> None:
    w.copy_(functional.normalize(widened(w), dim=-1))
    beta.sigmoid_().mul_(2)
    make_forget_gates(g)


@op(
    q="[b,t,h,d]",
    k="[b,t,hk,d]",
    v="[b,t,hk,dv]",
    w="[b,t,hk,d]",
    beta="[b,t,hk]",
    g="[b,t,h]",
    rules=GROUPED_HEADS,
    constrain=_make_reflections,
    cases=["b=1 t=40 h=2 hk=1 d=16 dv=16", "b=2 t=3 d=5 dv=4 g=none softmax_scale=0.7"],
    typical="b=2 t=2048 h=8 hk=8 d=64 dv=64",
)
def path_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    beta: Tensor,
    g: Tensor | None = None,
    softmax_scale: float | None = None,
) -> Tensor:
    """Causal `attn` whose score is scale · q[i] H[i] … H[j + 1] k[j]ᵀ, with H = I - beta · wᵀ w.

    w has the sizes of k and rows of length one, and beta is from 0 to 2. g is the gate of
    `forgetting_attn`, but is multiplied by the scale too, as in flash-linear-attention.
    """

    def attend(start: int, stop: int, *tensors: Any) -> tuple[Tensor, Tensor]:
        q, k, w, beta = (each[:, :, start:stop] for each in tensors[:4])
        v, sums, keys = tensors[4:]
        with without_autocast(q):
            scores, keys = _reflected_scores(q, k, w, beta, keys)
        scores = scores if sums is None else scores + forgotten(sums, start, stop)
        is_visible = recent(stop, None, q.device, start)
        weights = weights_of(scores * scale_of(q, softmax_scale), is_visible)
        return averaged(weights, v[:, :, :stop]), keys

    q, k, v = operands_by_head(q, k, v)
    wide = torch.promote_types(q.dtype, torch.float32)
    w, beta = (by_head(each.to(wide), q.shape[1]) for each in (w, beta.unsqueeze(-1)))
    outputs, keys = [], widened(k[:, :, :0])
    for block in blocks_of(attend, q, k, w, beta, v, running_sums(g)):
        output, keys = block(keys)
        outputs.append(output)
    return torch.cat(outputs, 1)


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    beta: Tensor,
    g: Any,
    softmax_scale: Any,
) -> Tensor:
    q, k, v = operands(q, k, v)
    gates = w.float(), beta.float(), None if g is None else g.float()
    output: Tensor = kernel(q, k, v, *gates, softmax_scale)[0]
    return output.to(v.dtype)


path_attn.backend(
    FLA,
    "ops.path_attn.parallel:parallel_path_attn(q, k, v, w, beta, g, scale)",
    _fla,
    supports=lambda q, v: suits_fla(q, v) and q.shape[3] == v.shape[3],
    saves_result=True,
)
