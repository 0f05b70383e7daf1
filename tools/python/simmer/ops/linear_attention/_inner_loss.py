"""What the layers share that train a linear model on the sequence, behind a layer norm."""

import torch
from torch import Tensor


def standardised(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Also the reciprocal of the deviation."""
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    factor = (variance + eps).rsqrt()
    return (x - mean) * factor, factor


def gradient_terms(
    z: Tensor, target: Tensor, w: Tensor, b: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of ½ |layer_norm(z) - target|² by z is (first - second) · third."""
    unit, factor = standardised(z, eps)
    by_unit = (w * unit + b - target) * w
    removed = by_unit.mean(-1, keepdim=True) + unit * (by_unit * unit).mean(-1, keepdim=True)
    return by_unit, removed, factor


def plus_its_norm(z: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
    return z + w * standardised(z, eps)[0] + b
