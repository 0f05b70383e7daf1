"""Logits that are computed only if they are read, and the loss that does without them."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from simmer import ops
from simmer._fuse.deferred import Deferred, Interest

Operands = tuple[Tensor, Tensor, Tensor | None]  # hidden states, weight, bias


def _product(operands: Operands, dtype: torch.dtype) -> Tensor:
    hidden, weight, bias = operands
    with torch._C._DisableAutocast():
        return linear(hidden.to(dtype), weight.to(dtype), bias if bias is None else bias.to(dtype))


class _Values:
    """Lives as long as some unread tensor needs it."""

    def __init__(self, operands: Operands, dtype: torch.dtype) -> None:
        self._operands: Any = [each if each is None else each.detach() for each in operands]
        self.dtype = dtype

    def __call__(self) -> Tensor:
        return _product(self._operands, self.dtype)

    def copy_operands(self, count: int) -> None:
        self._operands[:count] = [
            each if each is None else each.to(self.dtype, copy=True)
            for each in self._operands[:count]
        ]


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, values: _Values
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(hidden, weight)
        size = *hidden.shape[:-1], len(weight)
        return Deferred(values, size, values.dtype, hidden.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        hidden, weight = ctx.saved_tensors
        rows, wanted = gradient.flatten(0, -2), ctx.needs_input_grad
        return (
            gradient @ weight.to(rows.dtype) if wanted[0] else None,
            rows.T @ hidden.flatten(0, -2).to(rows.dtype) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
            None,
        )


class _Loss(torch.autograd.Function):
    """Its gradient goes straight to the operands, unless the program wants that of the logits."""

    @staticmethod
    def forward(
        ctx: Any,
        loss: Tensor,
        logits: Deferred,
        loss_of: Callable[[Tensor, Tensor], Tensor],
        saved: tuple[Tensor | None, ...],
    ) -> Tensor:
        ctx.save_for_backward(*saved)
        ctx.interest, ctx.dtype, ctx.loss_of = logits.interest, logits.dtype, loss_of
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        interest: Interest = ctx.interest
        if not interest.in_gradient:
            return cotangent, None, None, None
        hidden, weight, bias, target = ctx.saved_tensors
        create_graph = torch.is_grad_enabled()
        logits = _product((hidden, weight, bias), ctx.dtype).requires_grad_()
        with torch.enable_grad():
            loss = ctx.loss_of(logits.flatten(0, -2), target)
        (gradient,) = torch.autograd.grad(loss, logits, cotangent, create_graph=create_graph)
        return None, gradient, None, None


class DeferredLogits:
    """One call of the output layer, while the model's forward pass lasts."""

    def __init__(self, operands: Operands, is_weight_lent: bool) -> None:
        """A lent weight may be freed as soon as the layer returns, which is before the loss."""
        hidden, weight, bias = operands
        device = hidden.device.type
        is_cast = torch.is_autocast_enabled(device) and hidden.dtype != torch.float64
        dtype = torch.get_autocast_dtype(device) if is_cast else hidden.dtype
        if is_weight_lent:
            weight = weight.to(dtype if is_cast else weight.dtype, copy=True)
            operands = hidden, weight, bias if bias is None else bias.clone()
        self._uncopied = 1 if is_weight_lent else len(operands)
        values = _Values(operands, dtype)
        self.tensor: Deferred = _Logits.apply(*operands, values)  # type: ignore[no-untyped-call]
        self._operands = operands
        self._values = weakref.ref(values)

    def loss(self, target: Tensor, ignored: int, reduction: ops.Reduction) -> Tensor:
        def loss_of(logits: Tensor, target: Tensor) -> Tensor:
            return ops.cross_entropy(logits, target, ignored, reduction)

        hidden, weight, bias = self._operands
        rows = hidden.flatten(0, -2)
        loss = ops.linear_cross_entropy(rows, weight, target, bias, ignored, reduction)
        saved = *self._operands, target
        tied: Tensor = _Loss.apply(loss, self.tensor, loss_of, saved)  # type: ignore[no-untyped-call]
        return tied

    def copy_operands(self) -> None:
        """The logits may be read after the optimizer's step, or after FSDP has freed the weight.

        No version counter shows every such change. This comes last, so that the copies do not add
        to the loss's peak of memory.
        """
        if (values := self._values()) is not None:
            values.copy_operands(self._uncopied)
