"""Ramachandran et al. 2017, "Searching for Activation Functions". Torch calls it `silu`."""

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op


@op(
    x="[...]",
    cases=["...=2x3x24"],
    typical="...=16384x4096",
)
def swish(x: Tensor) -> Tensor:
    """x · sigmoid(x)"""
    return functional.silu(x)


swish.backend(FLA, "modules.activations.ops:SwishFunction(x)", supports=lambda x: x.dim() > 0)
