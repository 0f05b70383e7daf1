"""Su et al. 2021, "RoFormer", with the arguments that FlashAttention gives it."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, QUACK, op
from simmer.ops._operands import has_int32_offsets, is_aligned, is_not_double
from simmer.ops.positional._rotations import make_angles, rotated


@op(
    x="[b,t,h,d]",
    cos="[positions,pairs]",
    sin="[positions,pairs]",
    rules={
        "cos to have a row for each step of x": lambda x, cos: cos.shape[0] >= x.shape[1],
        "cos to be at most half as wide as x": lambda x, cos: 2 * cos.shape[1] <= x.shape[3],
    },
    constrain=make_angles,
    constants="cos sin",
    cases=["b=2 t=5 h=3 d=16 positions=5 pairs=8", "d=9 positions=7 pairs=3 interleaved=true"],
    typical="b=8 t=2048 h=16 d=128 positions=2048 pairs=64",
)
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair (a, b) of x into (a cos - b sin, a sin + b cos), in the dtype of x.

    x is [batch, steps, heads, width], and the tables [positions, pairs]; they get no gradient. Only
    the first 2 · pairs elements turn. A pair is one from each half of those, or two neighbours.
    """
    steps, turned = x.shape[1], 2 * cos.shape[1]
    cos, sin = cos[:steps, None], sin[:steps, None]
    if turned == x.shape[3]:
        return rotated(x, cos, sin, interleaved=interleaved)
    first, rest = x.split([turned, x.shape[3] - turned], -1)
    return torch.cat([rotated(first, cos, sin, interleaved=interleaved), rest], -1)


def _call(kernel: Any, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Any:
    return kernel(x, cos.detach(), sin.detach(), interleaved)


def _supports(x: Tensor, cos: Tensor, sin: Tensor) -> bool:
    return (
        cos.dtype == sin.dtype
        and is_not_double(x, cos)
        and has_int32_offsets(x, cos)
        and max(x.shape[0], x.shape[2]) < 1 << 16
        and x.shape[3] <= 256
    )


rotary_embedding.backend(
    FLA,
    "modules.rotary.ops:rotary_embedding(x, cos, sin, interleaved)",
    _call,
    supports=lambda x, cos, sin: _supports(x, cos, sin) and x.dtype == cos.dtype,
)
rotary_embedding.backend(
    QUACK,
    "rotary:apply_rotary_emb(x, cos, sin, interleaved)",
    _call,
    supports=lambda x, cos, sin: _supports(x, cos, sin) and is_aligned(x, cos, sin),
)
