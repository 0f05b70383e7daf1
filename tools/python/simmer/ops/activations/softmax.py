"""As torch's, but in the dtype of x under autocast too."""

import torch
from torch import Tensor

from simmer.ops._define import op


@op(
    x="[...]",
    rules={"dim to be one of those of x": lambda x, dim: -x.dim() <= dim < x.dim()},
    cases=["...=2x3x24", "dim=1"],
    typical="...=16384x4096",
    tuned_as="softmax softmax_backward",
)
def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`"""
    return torch.softmax(x, dim, x.dtype)
