"""A language model's output layer and its loss, without all the logits in memory at once."""

from typing import Any, cast

from torch import Tensor
from torch.nn import functional

from simmer.ops._native import NativeOp, Reduction
from simmer.ops.losses import cross_entropy


def plain(x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    return cross_entropy.plain(functional.linear(x, weight, bias), target, *rest)


NATIVE = NativeOp(
    "linear_cross_entropy", plain, ("cross_entropy_loss",), "[8192,2048] [32000,2048] i64[8192]"
)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    *,
    implementation: str | None = None,
) -> Tensor:
    """The cross_entropy of linear(x, weight, bias), a few rows at a time"""
    return cast(
        Tensor,
        NATIVE.call(
            implementation, x, weight, target, bias, ignore_index, reduction, label_smoothing
        ),
    )
