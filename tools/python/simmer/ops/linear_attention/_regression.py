"""MesaNet's ridge regression at every step, by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import widened
from simmer.ops._operands import without_autocast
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


def _gradients(function: Callable[..., Tensor], inputs: tuple[Tensor, ...], by: Tensor) -> Any:
    """Only torch.func can be traced, but it refuses to run under hooks on saved tensors."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return torch.func.vjp(function, *inputs)[1](by)
    vjp: Any = torch.autograd.functional.vjp
    return vjp(function, inputs, by, create_graph=torch.is_grad_enabled())[1]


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
            return torch.addcmul(States(k, v, g, first).read(x), lamb, x)

        with without_autocast(x):
            y = _solve(gradient, v, k, g, first.mT, lamb, ctx.iterations)
            return y, *_gradients(image, (k, v, g, first, lamb), -y), None


def _solve(*arguments: Any) -> Tensor:
    x: Tensor = _Solve.apply(*arguments)  # type: ignore[no-untyped-call]
    return x


def key_moments(k: Tensor, g: Tensor, beta: Tensor, h_kk: Tensor | None) -> Tensor:
    """The last H, in at least fp32 so that it stays symmetric and positive."""
    with without_autocast(k):
        return States(k, widened(beta)[..., None] * k, g[..., None], h_kk).last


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
    """Solves in at least fp32, since the condition number multiplies the rounding errors."""
    batch, _, heads, width = q.shape
    k, rate = widened(k), widened(beta)[..., None]
    first = k.new_zeros(batch, heads, width, width) if h_kk is None else widened(h_kk)
    first = (first + first.mT) / 2  # for the gradient, since only a symmetric system is solved
    with without_autocast(q):
        x = _solve(widened(q), k, rate * k, g[..., None], first, lamb, iterations)
    values = States(k, rate * v, g[..., None], h_kv, dtype=v.dtype)
    return values.read(x).to(v.dtype), key_moments(k, g, beta, h_kk), values.last
