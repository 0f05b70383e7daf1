"""As torch's, but with the classes last."""

from typing import cast

from torch import Tensor
from torch.nn import functional

from simmer.ops._native import NativeOp, Reduction, widened


def plain(
    logits: Tensor, target: Tensor, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    loss = functional.cross_entropy(
        widened(logits).reshape(-1, logits.shape[-1]),
        target.flatten(),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=smoothing,
    )
    return loss.view(target.shape) if reduction == "none" else loss


NATIVE = NativeOp("cross_entropy", plain, ("cross_entropy_loss",), "[4096,32000] i64[4096]")


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    *,
    implementation: str | None = None,
) -> Tensor:
    """The loss, in at least fp32, of logits [..., classes] and int64 labels [...]"""
    return cast(
        Tensor,
        NATIVE.call(implementation, logits, target, ignore_index, reduction, label_smoothing),
    )
