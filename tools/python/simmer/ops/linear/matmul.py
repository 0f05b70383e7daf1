"""A product with an activation, as flash-linear-attention defines it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op
from simmer.ops._operands import alike, has_int32_offsets, is_not_double

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "": lambda x: x,
    "leaky_relu": functional.leaky_relu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


@op(
    a="[...,d]",
    b="[d,n]",
    activation=tuple(_ACTIVATIONS),
    cases=["...=2x9 d=20 n=7", "...=3 activation=leaky_relu", "activation=sigmoid"],
    typical="...=8192 d=2048 n=4096",
)
def matmul(a: Tensor, b: Tensor, activation: str = "") -> Tensor:
    """activation(a b), in the dtype of a or of autocast. The slope of "leaky_relu" is 0.01."""
    return _ACTIVATIONS[activation](torch.matmul(*alike(a, b)))


matmul.backend(
    FLA,
    "ops.utils.matmul:matmul(a, b, activation)",
    lambda kernel, a, b, activation: kernel(*alike(a, b), activation),
    # Its ReLU turns NaN into zero.
    supports=lambda a, b, activation: (
        a.dim() in (2, 3) and activation != "relu" and is_not_double(a) and has_int32_offsets(a, b)
    ),
    backward=False,
)
