"""Hendrycks and Gimpel 2016, "Gaussian Error Linear Units"."""

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import op


@op(
    x="[...]",
    approximate=("none", "tanh"),
    cases=["...=2x3x24", "approximate=tanh"],
    typical="...=16384x4096",
    tuned_as="gelu gelu_backward",
)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x · Φ(x), or with "tanh" its usual approximation"""
    return functional.gelu(x, approximate=approximate)
