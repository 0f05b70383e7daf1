"""Yuan et al. 2025, "Native Sparse Attention", with means as flash-linear-attention has them."""

from typing import Any

import torch
from torch import Tensor

from simmer._backends._packages import Kernel
from simmer.ops._define import FLA, op, widened
from simmer.ops.attention._blocks import RULES, complete, suits_fla_groups
from simmer.ops.attention._queries import in_blocks
from simmer.ops.attention._softmax import (
    averaged,
    in_chunks,
    make_unit_size,
    operands,
    operands_by_head,
    recent,
    scores_of,
    weights_of,
    weights_or_zero,
)

_FLA_WINDOW = Kernel(FLA, "ops.attn.parallel:parallel_attn(q, k, v, scale=, window_size=)")


def _means(x: Tensor, size: int) -> Tensor:
    """That of a last block with fewer steps is never seen."""
    return in_chunks(x, size).mean(3).to(x.dtype)


def _selected(coarse: Tensor, groups: int, count: int, size: int) -> Tensor:
    """Which blocks each query of each group sees, given the heads' weights for them."""
    steps, blocks = coarse.shape[2:]
    own = torch.arange(steps, device=coarse.device) // size
    block = torch.arange(blocks, device=coarse.device)
    importance = torch.unflatten(coarse.detach(), 1, (groups, -1)).mean(2)
    importance = importance.masked_fill((block == 0) | (block >= own[:, None] - 1), 2)
    importance = importance.masked_fill(block > own[:, None], -1)
    return importance.argsort(dim=-1, descending=True, stable=True).argsort(-1) < count


def _make_valid(q: Tensor, k: Tensor, g_cmp: Tensor, g_slc: Tensor, g_swa: Tensor | None) -> None:
    make_unit_size(q, k)
    for gate in (g_cmp, g_slc, g_swa):
        if gate is not None:
            gate.sigmoid_()


@op(
    q="[b,t,h,d]",
    k="[b,t,hk,d]",
    v="[b,t,hk,dv]",
    g_cmp="[b,t,h]",
    g_slc="[b,t,h]",
    g_swa="[b,t,h]",
    rules=RULES
    | {
        "block_count to be at least 3": lambda block_count: block_count >= 3,
        "window_size to be at least zero": lambda window_size: window_size >= 0,
        "g_swa unless window_size is zero": lambda g_swa, window_size: (
            g_swa is not None or window_size == 0
        ),
    },
    constrain=_make_valid,
    cases=[
        "b=1 t=40 h=16 hk=1 d=16 dv=16 block_count=4 block_size=32 window_size=9",
        "b=2 t=15 h=4 hk=2 d=5 dv=4 block_size=2 g_swa=none window_size=0 softmax_scale=0.7",
    ],
    typical="b=1 t=2048 h=32 hk=2 d=128 dv=128 block_count=16 block_size=64 window_size=512",
)
def nsa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g_cmp: Tensor,
    g_slc: Tensor,
    g_swa: Tensor | None = None,
    block_count: int = 16,
    block_size: int = 64,
    window_size: int = 0,
    softmax_scale: float | None = None,
) -> Tensor:
    """The sum of three kinds of causal `attn`, each times its gate of [batch, steps, heads].

    g_cmp is for the `nsa_compression` of the blocks' means. g_slc is for the keys of block_count
    blocks: the first, the query's own, the one before that, and those to which the query's group
    of heads gave most weight in the compression. g_swa is for the last window_size keys.
    """
    steps, heads, groups = q.shape[1], q.shape[2], k.shape[2]

    def attend(start: int, stop: int, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
        is_chosen, g_slc, g_swa = rest
        blocks, v = torch.arange(stop, device=q.device) // block_size, v[:, :, :stop]
        is_seen = is_chosen[:, :, start:stop, blocks] & recent(stop, None, q.device, start)
        scores = scores_of(q[:, :, start:stop], k[:, :, :stop], softmax_scale)
        selected = weights_of(scores, is_seen.repeat_interleave(heads // groups, 1))
        output: Tensor = widened(averaged(selected, v)) * g_slc[:, start:stop, :, None]
        if g_swa is not None and window_size > 0:
            near = weights_of(scores, recent(stop, window_size, q.device, start))
            output = output + widened(averaged(near, v)) * g_swa[:, start:stop, :, None]
        return output

    q, k, v = operands_by_head(q, k, v)
    coarse = scores_of(q, _means(k, block_size), softmax_scale)
    coarse = weights_or_zero(coarse, complete(steps, block_size, q.device))
    is_chosen = _selected(coarse, groups, block_count, block_size)
    output = widened(averaged(coarse, _means(v, block_size))) * g_cmp.unsqueeze(-1)
    return (output + in_blocks(attend, q, k, v, is_chosen, g_slc, g_swa)).to(v.dtype)


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g_cmp: Tensor,
    g_slc: Tensor,
    g_swa: Any,
    block_count: int,
    block_size: int,
    window_size: int,
    softmax_scale: float | None,
) -> Any:
    q, k, v = operands(q, k, v)
    options = {"block_counts": block_count, "block_size": block_size, "scale": softmax_scale}
    output = kernel(q, k, v, g_cmp, g_slc, **options)
    if window_size > 0:  # for which it would call FlashAttention, which need not be installed
        near = _FLA_WINDOW.function(q, k, v, scale=softmax_scale, window_size=window_size)
        output = torch.addcmul(output, near, g_swa.unsqueeze(-1))
    return output.to(v.dtype)


nsa.backend(
    FLA,
    "ops.nsa.parallel:parallel_nsa(q, k, v, g_cmp, g_slc, block_counts=, block_size=, scale=)",
    _fla,
    supports=lambda q, k, v, block_count, block_size: (
        suits_fla_groups(q, k, v, block_size)
        and block_count in (4, 8, 16, 32)
        and 2 * block_count <= block_size
    ),
)
