"""The Walsh-Hadamard transform in Sylvester's order, as in Tseng et al. 2024, "QuIP#"."""

import torch
from torch import Tensor

from simmer.ops._define import QUACK, op, widened
from simmer.ops._operands import has_int32_offsets, is_aligned, is_not_double, without_autocast


def _sylvester(size: int, like: Tensor) -> Tensor:
    matrix = like.new_ones(1, 1)
    while matrix.shape[0] < size:
        matrix = torch.cat([matrix.repeat(1, 2), torch.cat([matrix, -matrix], 1)])
    return matrix


@op(
    x="[...,n]",
    rules={
        "the width of x to be a power of two": lambda x: (
            x.shape[-1] > 0 and x.shape[-1] & (x.shape[-1] - 1) == 0
        )
    },
    cases=["...=2x3 n=32", "n=1", "...=2 n=512 scale=0.25"],
    typical="...=16384 n=4096",
)
def hadamard_transform(x: Tensor, scale: float = 1.0) -> Tensor:
    """scale · x H along the last dimension, where H₁ = 1 and H₂ₙ = [[Hₙ, Hₙ], [Hₙ, -Hₙ]].

    The result has the dtype of x, under autocast too. A scale of n^-½ makes it a rotation.
    """
    # H is the Kronecker product of two smaller ones, which act on the sides of a row as a matrix.
    columns = min(x.shape[-1], 128)
    wide = widened(x).unflatten(-1, (x.shape[-1] // columns, columns))
    with without_autocast(x):
        mixed = _sylvester(wide.shape[-2], wide) @ (wide @ _sylvester(columns, wide))
    return (mixed.flatten(-2) * scale).to(x.dtype)


hadamard_transform.backend(
    QUACK,
    "transform.hadamard:hadamard_transform(x, scale)",
    supports=lambda x: (
        is_not_double(x) and is_aligned(x) and has_int32_offsets(x) and x.shape[-1] <= 32768
    ),
)
