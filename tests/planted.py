"""An op whose implementation wins on every machine, since its reference does the work 300 times."""

import torch

import simmer


@simmer.op
def planted(x: torch.Tensor) -> torch.Tensor:
    for _ in range(300):
        result = x * 0.1 * 3
    return result


@simmer.implementation(planted)
def once(x):
    return (x.double() * 0.3).to(x.dtype)
