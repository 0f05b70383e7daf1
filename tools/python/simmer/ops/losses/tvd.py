"""The total variation distance, as in Wen et al. 2023, "f-Divergence Minimization"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op, widened
from simmer.ops._operands import is_not_double
from simmer.ops.losses._divergences import REDUCTIONS, reduced, with_gradients


def _make_distributions(p: Tensor, q: Tensor) -> None:
    p.copy_(p.softmax(-1))
    q.copy_(q.softmax(-1))


@op(
    p="[rows,classes]",
    q="[rows,classes]",
    reduction=REDUCTIONS,
    constrain=_make_distributions,
    constants="q",
    cases=["rows=5 classes=19", "reduction=none", "reduction=sum", "reduction=batchmean"],
    typical="rows=4096 classes=32000 reduction=batchmean",
)
def tvd(p: Tensor, q: Tensor, reduction: str = "mean") -> Tensor:
    """|p - q| / 2 in at least fp32, reduced as in `kl_div`. q gets no gradient."""
    return reduced(0.5 * (widened(p) - widened(q.detach())).abs(), reduction)


def _liger(kernel: Any, p: Tensor, q: Tensor, reduction: str) -> Any:
    wide = widened(p).contiguous()  # it sums, and keeps the gradient, in the dtype of p
    with torch.no_grad():
        loss, gradient = kernel(wide, q.contiguous(), None, reduction, -100, False)
    return with_gradients(loss, [gradient], wide)


tvd.backend(
    LIGER,
    "ops.tvd:tv_distance_forward_triton(p, q, shift_labels, reduction, ignore_index, has_label)",
    _liger,
    supports=lambda p, q: is_not_double(p, q) and p.numel() > 0,
)
