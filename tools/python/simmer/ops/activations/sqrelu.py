"""So et al. 2021, "Primer: Searching for Efficient Transformers for Language Modeling"."""

import torch
from torch import Tensor

from simmer._backends._packages import fits_liger
from simmer.ops._define import LIGER, op


@op(
    x="[...]",
    cases=["...=2x3x24"],
    typical="...=16384x4096",
)
def sqrelu(x: Tensor) -> Tensor:
    """max(x, 0)²"""
    positive = torch.relu(x)
    return positive * positive


sqrelu.backend(LIGER, "ops.relu_squared:LigerReLUSquaredFunction(X)", supports=fits_liger)
