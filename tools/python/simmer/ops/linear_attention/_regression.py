"""MesaNet's ridge regression at every step, by conjugate gradients."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import widened
from simmer.ops.linear_attention._chunks import without_autocast
from simmer.ops.linear_attention._states import States


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _conjugate_gradients(system: States, lamb: Tensor, b: Tensor, iterations: int) -> Tensor:
    tiny = torch.finfo(b.dtype).tiny
    size = b.abs().amax(-1, keepdim=True).clamp_min(tiny)  # a gradient's squares might underflow
    residual = direction = b / size
    x, error = torch.zeros_like(b), _dot(residual, residual)
    for _ in range(iterations):
        image = system.read(direction) + lamb * direction
        length = error / _dot(direction, image).clamp_min(tiny)
        x, residual = x + length * direction, residual - length * image
        before, error = error, _dot(residual, residual)
        direction = residual + error / before.clamp_min(tiny) * direction
    return x * size


class _Solve(torch.autograd.Function):
    """The x with x (S + diag(lamb)) = b, for the symmetric S of `States(k, v, g, first)`.

    The gradient is that of the exact solution. It takes a second solve, where autograd would keep
    every iteration of the first.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(
        b: Tensor, k: Tensor, v: Tensor, g: Tensor, first: Tensor, lamb: Tensor, iterations: int
    ) -> Tensor:
        return _conjugate_gradients(States(k, v, g, first), lamb, b, iterations)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(output, *inputs[1:-1])
        ctx.iterations = inputs[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, k, v, g, first, lamb = ctx.saved_tensors

        def image(k: Tensor, v: Tensor, g: Tensor, first: Tensor, lamb: Tensor) -> Tensor:
            return States(k, v, g, first).read(x) + lamb * x

        with without_autocast(x):
            y = _solve(gradient, v, k, g, first.mT, lamb, ctx.iterations)
            return y, *torch.func.vjp(image, k, v, g, first, lamb)[1](-y), None


def _solve(*arguments: Any) -> Tensor:
    x: Tensor = _Solve.apply(*arguments)  # type: ignore[no-untyped-call]
    return x


def regression(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    lamb: Tensor,
    h_kk: Tensor | None,
    h_kv: Tensor | None,
    iterations: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """In at least fp32, since the condition number multiplies the rounding errors."""
    batch, _, heads, width = q.shape
    q, k, g, rate = widened(q), widened(k), g[..., None], widened(beta)[..., None]
    system = k, rate * k, g, k.new_zeros(batch, heads, width, width) if h_kk is None else h_kk
    with without_autocast(q):
        values = States(k, rate * v, g, h_kv)
        o = values.read(_solve(q, *system, lamb, iterations))
        return o.to(v.dtype), States(*system).last, values.last
