"""What the two ops of native sparse attention share."""

import torch
from torch import Tensor

from simmer.ops.attention._softmax import GROUPED_HEADS, suits_fla

RULES = GROUPED_HEADS | {"block_size to be positive": lambda block_size: block_size > 0}


def count_of(steps: int, block_size: int) -> int:
    return (steps + block_size - 1) // block_size


def complete(steps: int, block_size: int, device: torch.device) -> Tensor:
    """Which blocks end at or before each query."""
    queries = torch.arange(steps, device=device)
    return queries[::block_size] + block_size - 1 <= queries[:, None]


def suits_fla_groups(q: Tensor, k: Tensor, v: Tensor, block_size: int) -> bool:
    """A group of heads makes the rows of a tile."""
    return suits_fla(q, v) and q.shape[2] // k.shape[2] in (16, 32, 64) and block_size in (32, 64)
