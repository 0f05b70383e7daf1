"""The logistic function."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op


@op(
    x="[...]",
    cases=["...=2x3x24"],
    typical="...=16384x4096",
)
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))"""
    return torch.sigmoid(x)


sigmoid.backend(FLA, "modules.activations.ops:SigmoidFunction(x)", supports=lambda x: x.dim() > 0)
