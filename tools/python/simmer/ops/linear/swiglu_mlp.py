"""Shazeer 2020, "GLU Variants Improve Transformer"."""

from typing import Any

from torch import Tensor
from torch.nn.functional import linear, silu

from simmer.ops._define import FLA, op
from simmer.ops._operands import (
    LIGER_UNREPEATABLE,
    alike,
    has_int32_offsets,
    is_aligned,
    is_not_double,
)
from simmer.ops.linear._mlp import keep_unit_size


@op(
    x="[...,d]",
    gate_weight="[n,d]",
    up_weight="[n,d]",
    down_weight="[d,n]",
    constrain=keep_unit_size,
    cases=["...=2x5 d=16 n=24", "...=3 d=5 n=7"],
    typical="...=8192 d=2048 n=5632",
)
def swiglu_mlp(x: Tensor, gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor) -> Tensor:
    """Llama's MLP: linear(silu(linear(x, gate_weight)) * linear(x, up_weight), down_weight).

    It has the dtype of x or of autocast.
    """
    x, gate_weight, up_weight, down_weight = alike(x, gate_weight, up_weight, down_weight)
    return linear(silu(linear(x, gate_weight)) * linear(x, up_weight), down_weight)


def _supports(x: Tensor, gate_weight: Tensor) -> bool:
    return (
        is_not_double(x)
        and has_int32_offsets(x, gate_weight)
        and x.numel() // x.shape[-1] * len(gate_weight) < 1 << 31
    )


def _fla(
    kernel: Any, x: Tensor, gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor
) -> Any:
    x, gate, up, down = alike(x, gate_weight, up_weight, down_weight)
    return kernel(linear(x, gate), linear(x, up), down, None)


def _liger(
    kernel: Any, x: Tensor, gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor
) -> Tensor:
    x, gate, up, down = alike(x, gate_weight, up_weight, down_weight)
    hidden, _ = kernel(x.view(1, -1, x.shape[-1]), gate, up, 1.0, False)
    return linear(hidden, down).view(x.shape)


swiglu_mlp.backend(
    FLA, "modules.activations.ops:swiglu_linear(x, y, weight, bias)", _fla, supports=_supports
)
swiglu_mlp.backend(
    LIGER_UNREPEATABLE,
    "ops.mlp:gemm_swiglu(input, gate_weight, up_weight, gate_multiplier, store_preact)",
    _liger,
    supports=lambda x, gate_weight, up_weight, down_weight: (
        _supports(x, gate_weight) and is_aligned(x, gate_weight, up_weight, down_weight)
    ),
    backward=False,  # its own overwrites what it saved, so that a second one would be wrong
)
