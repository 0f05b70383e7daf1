"""Sums along the steps of [batch, steps, heads] or [batch, steps, heads, width]."""

from torch import Tensor

from simmer.ops._define import widened
from simmer.ops.linear_attention._chunks import in_groups
from simmer.ops.linear_attention._fla import fits_launch

SEQUENCE = "[n,t,h,d] | [n,t,h]"

CHUNK_SIZE = {"chunk_size to be positive": lambda chunk_size: chunk_size > 0}


def running_sum(x: Tensor, dim: int, reverse: bool, scale: float | None) -> Tensor:
    x = widened(x)
    sums = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    return sums if scale is None else sums * scale


def local_sum(x: Tensor, chunk_size: int, reverse: bool, scale: float | None) -> Tensor:
    chunks = in_groups(x, max(1, min(chunk_size, x.shape[1])))
    return running_sum(chunks, 2, reverse, scale).flatten(1, 2)[:, : x.shape[1]]


def is_tile(x: Tensor, chunk_size: int = 16) -> bool:
    """Whether flash-linear-attention's kernels take x in chunks of this size."""
    return fits_launch(x) and x.element_size() <= 4 and chunk_size in (16, 32, 64, 128, 256)
