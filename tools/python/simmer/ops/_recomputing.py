"""Runs a part of a reference again in the backward pass, in place of saving its results.

torch's checkpoint needs autograd's engine. A trial has none, and there the checkpoint would run the
part once more for each tensor that it had saved.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., Any], *tensors: Any) -> Any:
        kind = "cpu" if tensors[0].is_meta else tensors[0].device.type
        context.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        context.function = function
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return function(*tensors)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[1:]
        with torch.enable_grad(), torch.autocast(*context.autocast):
            # Views, at which the gradients stop although one tensor may depend on another.
            tensors: list[Any] = [x if x is None else x.view_as(x) for x in context.saved_tensors]
            results = context.function(*tensors)
        results = [results] if isinstance(results, Tensor) else results
        pairs = zip(results, gradients, strict=True)
        given = {y: by for y, by in pairs if by is not None and y.requires_grad}
        inputs = [x for x, is_needed in zip(tensors, needed, strict=True) if is_needed]
        found = torch.autograd.grad(
            [*given], inputs, [*given.values()], None, torch.is_grad_enabled(), allow_unused=True
        )
        in_order = iter(found)
        return None, *(next(in_order) if is_needed else None for is_needed in needed)


def recomputed(function: Callable[..., Any], *tensors: Tensor | None) -> Any:
    """The function gets every tensor that it reads, and returns a new one or a tuple of those."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return function(*tensors)
    if torch.compiler.is_compiling():
        return checkpoint(function, *tensors, use_reentrant=False)
    return cast(Any, _Recomputed).apply(function, *tensors)
