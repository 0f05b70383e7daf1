"""Makes a reference save its inputs for the backward pass, as the packages' kernels do.

A job that overwrote one would else run well until a kernel had won, and only then raise.
"""

from typing import Any, cast

import torch
from torch import Tensor


class _SavesInputs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: list[Tensor], *results: Tensor) -> tuple[Tensor, ...]:
        context.save_for_backward(*inputs)
        context.set_materialize_grads(False)
        return tuple(each.detach() for each in results)  # or they could not be changed in place

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _ = context.saved_tensors  # raises if one has changed
        return None, *gradients

    @staticmethod
    def jvp(_context: Any, _inputs: None, *tangents: Tensor) -> tuple[Tensor, ...]:
        return tangents


def with_saved_inputs(result: Any, arguments: list[Any]) -> Any:
    results = [result] if isinstance(result, Tensor) else list(result)
    places = [place for place, each in enumerate(results) if each.requires_grad]
    if not places or not torch.is_grad_enabled():
        return result
    inputs = [each for each in arguments if isinstance(each, Tensor) and not each.is_inference()]
    saving = cast(Any, _SavesInputs).apply(inputs, *(results[place] for place in places))
    for place, each in zip(places, saving, strict=True):
        results[place] = each
    return results[0] if isinstance(result, Tensor) else tuple(results)
