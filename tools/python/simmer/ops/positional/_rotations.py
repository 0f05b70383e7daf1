"""What the rotary embeddings share."""

import torch
from torch import Tensor

from simmer.ops._define import widened
from simmer.ops._operands import has_int32_offsets, is_not_double


def rotated(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """Each pair of x, turned. A pair is two neighbours, or else one element from each half.

    Every op on x has its whole width, so that they can form a chain.
    """
    cos, sin = widened(cos.detach()), widened(sin.detach())
    if interleaved:
        partners = x.unflatten(-1, (cos.shape[-1], 2)).flip(-1).flatten(-2)
        cos, sin = cos.repeat_interleave(2, -1), torch.stack([-sin, sin], -1).flatten(-2)
    else:
        cos, sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
        partners = torch.cat([x[..., cos.shape[-1] // 2 :], x[..., : cos.shape[-1] // 2]], -1)
    return (widened(x) * cos + widened(partners) * sin).to(x.dtype)


def make_angles(cos: Tensor, sin: Tensor) -> None:
    sin.copy_(cos.sin())
    cos.cos_()


def suits_liger(q: Tensor, k: Tensor, table: Tensor) -> bool:
    return q.dtype == k.dtype and is_not_double(q, table) and has_int32_offsets(q, k, table)
