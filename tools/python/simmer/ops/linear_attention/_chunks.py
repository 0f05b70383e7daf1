"""Tensors of [batch, steps, ...], cut into chunks of steps, and arithmetic on them."""

import operator
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import widened


def in_groups(x: Tensor, size: int) -> Tensor:
    """To [batch, groups, size, ...]. Zeros fill the last group."""
    # Loops over the groups fix their number anyway, and as a symbol it takes minutes to compile.
    groups = operator.index((x.shape[1] + size - 1) // size)
    if missing := groups * size - x.shape[1]:
        x = pad(x, (0, 0) * (x.dim() - 2) + (0, missing))
    return torch.unflatten(x, 1, (groups, size))


def in_chunks(x: Tensor, size: int) -> Tensor:
    """From [batch, steps, heads, width] to [batch, chunks, heads, size, width], and widened."""
    return widened(in_groups(x, size).transpose(2, 3).contiguous())


def joined(chunks: Tensor, steps: int) -> Tensor:
    """Undoes `in_chunks`."""
    return chunks.transpose(2, 3).flatten(1, 2)[:, :steps]


def interleaved(*tensors: Tensor) -> Tensor:
    """The first step of each, then the second of each, and so on."""
    return torch.stack(tensors, 2).flatten(1, 2)


def delayed(x: Tensor, first: Tensor | None = None) -> Tensor:
    """Each step's predecessor. That of step 0 is `first`, or zero."""
    before = torch.zeros_like(x[:, :1]) if first is None else first[:, None].to(x.dtype)
    return torch.cat([before, x[:, :-1]], 1)


def sum_after(x: Tensor) -> Tensor:
    """Of the later rows of a chunk. A difference of running sums would cancel, or be ∞ - ∞."""
    return pad(x[..., 1:, :], (0, 0, 0, 1)).flip(-2).cumsum(-2).flip(-2)


def product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    return widened(a.to(dtype) @ b.to(dtype))


def unit_lower_inverse(x: Tensor) -> Tensor:
    """Of the identity plus what x has below its diagonal."""
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    inverse: Tensor = torch.linalg.solve_triangular(x, identity, upper=False, unitriangular=True)
    return inverse


def for_long_sums(v: Tensor) -> torch.dtype:
    """Sums that never decay grow beyond the range of fp16."""
    return torch.float32 if v.dtype == torch.float16 else v.dtype


def _decay_and_add(g: Tensor, h: Tensor, x: Tensor) -> Tensor:
    return torch.addcmul(x, g.exp(), h)


def scan(
    g: Tensor,
    x: Tensor,
    first: Tensor,
    step: Callable[[Tensor, Tensor, Tensor], Tensor] = _decay_and_add,
) -> Tensor:
    """h = step(g, h, x) after each step, starting from h = first.

    Two steps must equal one with the sum of their g. Merging them in pairs takes log(steps) rounds.
    """
    if x.shape[1] == 1:
        return step(g, first[:, None], x)
    (g_even, g_odd), (x_even, x_odd) = in_groups(g, 2).unbind(2), in_groups(x, 2).unbind(2)
    odd = scan(g_even + g_odd, step(g_odd, x_even, x_odd), first, step)
    return interleaved(step(g_even, delayed(odd, first), x_even), odd)[:, : x.shape[1]]
