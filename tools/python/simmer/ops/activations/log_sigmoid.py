"""As flash-linear-attention's `logsigmoid`, which makes the gates of a linear attention."""

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op, widened


@op(
    x="[...]",
    rules={"temperature to be positive": lambda temperature: temperature > 0},
    cases=["...=2x3x24", "temperature=16"],
    typical="...=16384x4096 temperature=16",
)
def log_sigmoid(x: Tensor, temperature: float = 1.0) -> Tensor:
    """log(sigmoid(x)) / temperature"""
    if temperature == 1:
        return functional.logsigmoid(x)
    # Spelt out, since a chain can then take in the division. `abs` would spoil the slope at zero.
    wide, is_negative = widened(x), x < 0
    rest = torch.where(is_negative, wide, -wide).exp().log1p()
    return ((wide.masked_fill(x >= 0, 0) - rest) / temperature).to(x.dtype)


log_sigmoid.backend(
    FLA, "modules.activations.ops:logsigmoid(x, temperature)", supports=lambda x: x.dim() > 0
)
