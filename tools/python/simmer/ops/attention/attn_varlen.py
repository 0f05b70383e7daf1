"""Attention within packed sequences, in the layout of Dao 2023, "FlashAttention-2"."""

import functools
import inspect
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op
from simmer.ops._operands import TORCH, is_being_captured, require
from simmer.ops.attention._flash import VERSIONS, first, suits_flash
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    operands,
    operands_by_head,
    suits_fla,
)


def _checked(cu_seqlens: Tensor, total: int) -> Tensor:
    """A copy, since flash-linear-attention remembers what it derived from a tensor it has seen."""
    holds = (cu_seqlens[0] == 0) & (cu_seqlens[-1] == total) & (cu_seqlens.diff() >= 0)
    require(holds, "attn_varlen", "cu_seqlens to rise from zero to the number of tokens")
    return cu_seqlens.to(torch.int32, memory_format=torch.contiguous_format, copy=True)


def _make_boundaries(q: Tensor, cu_seqlens: Tensor) -> None:
    cu_seqlens.copy_((cu_seqlens.long() * (len(q) + 1) >> 15).sort().values)
    cu_seqlens[:1].zero_()
    cu_seqlens[-1:].fill_(len(q))


@op(
    q="[t,h,d]",
    k="[t,hk,d]",
    v="[t,hk,dv]",
    cu_seqlens="int[boundaries]",
    rules=GROUPED_HEADS
    | {"cu_seqlens to have a start and an end": lambda cu_seqlens: cu_seqlens.shape[0] > 1},
    constrain=_make_boundaries,
    cases=[
        "t=30 h=4 hk=2 d=16 dv=16 boundaries=4 causal=true",
        "t=4 d=5 dv=4 boundaries=7 causal=false softmax_scale=2.0",
    ],
    typical="t=4096 h=16 hk=4 d=128 dv=128 boundaries=9",
)
def attn_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    causal: bool = False,
    softmax_scale: float | None = None,
) -> Tensor:
    """The `attn` of each sequence by itself, for tensors of [tokens, heads, width].

    Sequence i has the tokens from cu_seqlens[i] to before cu_seqlens[i + 1], and may be empty.
    """
    tokens = torch.arange(q.shape[0], device=q.device, dtype=torch.int32)
    sequences = torch.searchsorted(_checked(cu_seqlens, q.shape[0]), tokens, right=True)
    is_visible = sequences[:, None] == sequences
    return functional.scaled_dot_product_attention(
        *operands_by_head(q[None], k[None], v[None]),
        attn_mask=is_visible.tril() if causal else is_visible,
        scale=softmax_scale,
    )[0].transpose(0, 1)


def _layout(q: Tensor, cu_seqlens: Tensor) -> tuple[Tensor, Tensor, int, int]:
    """The number of tokens bounds the longest sequence, which the host would have to wait for."""
    boundaries = _checked(cu_seqlens, len(q))
    return boundaries, boundaries, len(q), len(q)


@functools.cache
def _for_grouped_heads() -> dict[str, bool]:
    """Newer torches take grouped heads only on request."""
    function = import_module("torch.nn.attention.varlen").varlen_attn
    return {"enable_gqa": True} if "enable_gqa" in inspect.signature(function).parameters else {}


def _torch(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    causal: bool,
    softmax_scale: Any,
) -> Any:
    options = {"scale": softmax_scale, "window_size": (-1, 0 if causal else -1)}
    return kernel(*operands(q, k, v), *_layout(q, cu_seqlens), **options, **_for_grouped_heads())


def _flash(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    causal: bool,
    softmax_scale: Any,
) -> Any:
    layout = dict(zip(_FLASH_LAYOUT, _layout(q, cu_seqlens), strict=True))
    return first(kernel(*operands(q, k, v), **layout, softmax_scale=softmax_scale, causal=causal))


def _fla(
    kernel: Any, q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, softmax_scale: Any
) -> Any:
    if is_being_captured(q):
        return attn_varlen.reference(q, k, v, cu_seqlens, True, softmax_scale)
    boundaries = _checked(cu_seqlens, len(q))
    return kernel(*operands(q[None], k[None], v[None]), scale=softmax_scale, cu_seqlens=boundaries)[
        0
    ]


def _suits_flash(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor) -> bool:
    return suits_flash(q, k, v) and len(q) > 1 and len(cu_seqlens) < 1 << 16


_FLASH_LAYOUT = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")

attn_varlen.backend(
    TORCH,
    "nn.attention.varlen:varlen_attn("
    "query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, scale=, window_size=)",
    _torch,
    supports=_suits_flash,
    saves_result=True,
)
attn_varlen.backend(
    FLA,
    "ops.attn.parallel:parallel_attn(q, k, v, scale=, cu_seqlens=)",
    _fla,
    supports=lambda q, v, causal: causal and suits_fla(q, v),
    saves_result=True,
)
for package, module in VERSIONS:
    named = "=, ".join([*_FLASH_LAYOUT, "softmax_scale", "causal"])
    signature = f"{module}:flash_attn_varlen_func(q, k, v, {named}=)"
    attn_varlen.backend(package, signature, _flash, supports=_suits_flash, saves_result=True)
