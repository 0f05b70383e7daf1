"""The layer of Tilde's MoMoE, which is that of Jiang et al. 2024, "Mixtral of Experts"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from simmer.ops._define import op, widened
from simmer.ops._operands import (
    LIGER_UNREPEATABLE,
    TORCH,
    alike,
    has_int32_offsets,
    is_aligned,
    is_being_captured,
)
from simmer.ops.linear._mlp import keep_unit_size


def _routed(router_logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """The experts of each token and their shares, both as [tokens, top_k]."""
    rows = widened(router_logits).reshape(-1, router_logits.shape[-1])
    logits, experts = rows.sort(dim=-1, descending=True, stable=True)
    return experts[:, :top_k], logits[:, :top_k].softmax(-1)


def _sorted(experts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """In order of the experts: each choice's number, each choice's place, and each expert's end."""
    ascending, order = experts.flatten().sort(stable=True)
    every = torch.arange(count, device=experts.device)
    return (
        order,
        order.argsort().view(experts.shape),
        torch.searchsorted(ascending, every, right=True),
    )


def _mlp(
    product: Callable[..., Tensor], x: Tensor, gate: Tensor, up: Tensor, down: Tensor
) -> Tensor:
    return product(silu(product(x, gate)) * product(x, up), down)


def _mixed(outputs: Tensor, shares: Tensor, x: Tensor) -> Tensor:
    return (widened(outputs) * shares.unsqueeze(-1)).sum(1).to(x.dtype).view(x.shape)


@op(
    x="[...,d]",
    gate_weight="[experts,d,n]",
    up_weight="[experts,d,n]",
    down_weight="[experts,n,d]",
    router_logits="[...,experts]",
    rules={
        "top_k to be from 1 to the number of experts": lambda top_k, gate_weight: (
            1 <= top_k <= gate_weight.shape[0]
        ),
        "x to have a width": lambda x: x.shape[-1] > 0,
    },
    constrain=keep_unit_size,
    cases=["...=2x9 d=16 n=32 experts=4", "...=1 top_k=1", "...=7 d=3 n=5 experts=6 top_k=3"],
    typical="...=8192 d=1024 n=2048 experts=8",
)
def momoe(
    x: Tensor,
    gate_weight: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    router_logits: Tensor,
    top_k: int = 2,
) -> Tensor:
    """A mixture of experts: the sum of share · (silu(x gate) * (x up)) down over a token's experts.

    Those are the top_k with the largest logits, and the first of equals. Their shares are the
    softmax of their logits. No token is dropped. The result has the dtype of x or of autocast.
    """
    x, *weights = alike(x, gate_weight, up_weight, down_weight)
    experts, shares = _routed(router_logits, top_k)
    count, width = gate_weight.shape[:2]
    _, places, ends = _sorted(experts, count)
    # Each expert's tokens fill whole blocks of the mean load. Twice as many blocks as experts are
    # then enough for any routing, so that no size depends on the data.
    size = experts.numel() // count + 1
    loads = ends.diff(prepend=ends.new_zeros(1))
    blocks = (loads + size - 1) // size
    first_slots = (blocks.cumsum(0) - blocks) * size
    slots = places + (first_slots - (ends - loads))[experts]
    every = torch.arange(2 * count, device=x.device)
    owners = torch.searchsorted(blocks.cumsum(0), every, right=True).clamp(max=count - 1)
    packed = x.new_zeros(2 * count * size, width).index_put((slots,), x.reshape(-1, 1, width))
    outputs = _mlp(torch.bmm, packed.view(-1, size, width), *[each[owners] for each in weights])
    return _mixed(outputs.flatten(0, 1)[slots], shares, x)


def _grouped(
    kernel: Any,
    x: Tensor,
    gate_weight: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    router_logits: Tensor,
    top_k: int,
) -> Tensor:
    x, *weights = alike(x, gate_weight, up_weight, down_weight)
    if is_being_captured(x):  # some dtypes and GPUs read the offsets on the host
        return momoe.reference(x, *weights, router_logits, top_k)
    experts, shares = _routed(router_logits, top_k)
    order, places, ends = _sorted(experts, len(gate_weight))
    offsets, tokens = ends.int(), x.reshape(-1, x.shape[-1])[order // top_k]
    outputs = _mlp(lambda a, b: kernel(a, b, offs=offsets), tokens, *weights)
    return _mixed(outputs[places], shares, x)


def _liger(
    kernel: Any,
    x: Tensor,
    gate_weight: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    router_logits: Tensor,
    top_k: int,
) -> Any:
    x, gate, up, down = alike(x, gate_weight, up_weight, down_weight)
    if is_being_captured(x):
        return momoe.reference(x, gate, up, down, router_logits, top_k)
    experts, shares = _routed(router_logits, top_k)
    both = torch.cat([gate.mT, up.mT], 1)
    return kernel(x.reshape(-1, x.shape[-1]), both, down.mT, experts.int(), shares).view(x.shape)


def _supports(
    x: Tensor, gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor, top_k: int
) -> bool:
    experts, width, hidden = gate_weight.shape
    return (
        x.dtype != torch.float64
        and is_aligned(gate_weight, up_weight, down_weight)
        and has_int32_offsets(x, gate_weight)
        and experts < 1024
        and 2 * max(gate_weight.numel(), x.numel() // width * top_k * max(width, hidden)) < 1 << 31
    )


momoe.backend(TORCH, "nn.functional:grouped_mm(mat_a, mat_b, offs=)", _grouped, supports=_supports)
momoe.backend(
    LIGER_UNREPEATABLE,
    "ops.fused_moe:LigerFusedMoEFunction(x, gate_up_proj, down_proj, top_k_index, top_k_weights)",
    _liger,
    supports=_supports,
)
