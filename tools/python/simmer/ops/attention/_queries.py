"""Takes the queries of a long sequence a block at a time, so that few scores exist at once."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import widened
from simmer.ops._recomputing import recomputed

# Enough to keep a GPU busy.
_MOST_SCORES = 1 << 25
# A block's queries are a multiple of this, and so of the ops' own chunks.
_FEWEST_QUERIES = 256


def blocks_of(attend: Callable[..., Any], q: Tensor, *others: Tensor | None) -> list[Any]:
    """For each block, `attend(start, stop, q, *others)` as a function of any further tensors.

    q is [batch, heads, steps, width]. The backward pass computes a block again.
    """
    steps = q.shape[2]
    size = max(_MOST_SCORES // max(q.shape[:3].numel(), 1) // _FEWEST_QUERIES, 1) * _FEWEST_QUERIES
    if steps <= size:
        return [functools.partial(attend, 0, steps, q, *others)]
    dtypes = [None if each is None else each.dtype for each in (q, *others)]
    # So that the blocks' gradients are not added up in 16 bits.
    operands = [x if x is None or not x.is_floating_point() else widened(x) for x in (q, *others)]

    def narrowed(start: int, *tensors: Any) -> Any:
        pairs = zip(tensors[: len(dtypes)], dtypes, strict=True)
        own = [x if x is None else x.to(dtype) for x, dtype in pairs]
        return attend(start, min(start + size, steps), *own, *tensors[len(own) :])

    def block(start: int, *further: Tensor) -> Any:
        return recomputed(functools.partial(narrowed, start), *operands, *further)

    return [functools.partial(block, start) for start in range(0, steps, size)]


def in_blocks(attend: Callable[..., Tensor], q: Tensor, *others: Tensor | None) -> Tensor:
    """For blocks that do not depend on each other, and give [batch, steps, heads, width]."""
    return torch.cat([block() for block in blocks_of(attend, q, *others)], 1)
