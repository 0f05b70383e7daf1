"""Kullback and Leibler 1951, with the arguments of `torch.nn.functional.kl_div`."""

from torch import Tensor

from simmer.ops._define import LIGER, op, widened
from simmer.ops._operands import is_not_double
from simmer.ops.losses._divergences import REDUCTIONS, reduced


def _make_distributions(x: Tensor, target: Tensor, log_target: bool) -> None:
    x.copy_(x.log_softmax(-1))
    target.copy_(target.log_softmax(-1) if log_target else target.softmax(-1))


@op(
    x="[rows,classes]",
    target="[rows,classes]",
    reduction=REDUCTIONS,
    rules={"eps to be positive": lambda eps: eps > 0},
    constrain=_make_distributions,
    constants="target",
    cases=["rows=5 classes=19", "reduction=none log_target=true", "reduction=batchmean eps=0.05"],
    typical="rows=4096 classes=32000 reduction=batchmean",
)
def kl_div(
    x: Tensor,
    target: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    eps: float = 1e-10,
) -> Tensor:
    """target * (log(max(target, eps)) - x) in at least fp32, where x holds log-probabilities.

    With log_target, so does target. It gets no gradient. The divergence of a mean row is
    "batchmean", whereas "mean" is over all elements.
    """
    target = widened(target.detach())
    if log_target:
        return reduced(target.exp() * (target - widened(x)), reduction)
    return reduced(target * (target.clamp(min=eps).log() - widened(x)), reduction)


kl_div.backend(
    LIGER,
    "ops.kl_div:LigerKLDivLossFunction(y_pred, y_true, reduction, log_target, eps)",
    lambda kernel, x, target, reduction, log_target, eps: kernel(
        x, target.detach(), reduction, log_target, eps
    ),
    # Without a reduction, its backward pass waits for the GPU.
    supports=lambda x, target, reduction: (
        reduction != "none" and is_not_double(x, target) and x.numel() > 0
    ),
)
