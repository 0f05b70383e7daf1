"""The lookup of `torch.nn.functional.embedding`, with the table first."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import op
from simmer.ops._operands import LIGER_UNREPEATABLE, has_int32_offsets, require_within


@op(
    weight="[rows,d]",
    indices="int[...]",
    constrain=lambda weight, indices: indices.remainder_(len(weight)),
    cases=["rows=7 d=24 ...=2x9", "rows=3 d=1 ...=5"],
    typical="rows=32000 d=2048 ...=4x2048",
)
def embedding(weight: Tensor, indices: Tensor) -> Tensor:
    """The row of weight for each index."""
    require_within(indices, 0, weight.shape[0] - 1, "embedding", "indices")
    return functional.embedding(indices, weight)


def _liger(kernel: Any, weight: Tensor, indices: Tensor) -> Any:
    require_within(indices, 0, len(weight) - 1, "embedding", "indices")
    return kernel(weight, indices)


embedding.backend(
    LIGER_UNREPEATABLE,
    "ops.experimental.embedding:LigerEmbeddingFunction(embeddings, indices)",
    _liger,
    # It adds up the gradient by atomics in the table's dtype, which stall at frequent indices.
    supports=lambda weight, indices: (
        weight.dtype == torch.float32
        and has_int32_offsets(weight, indices)
        and indices.numel() * weight.shape[1] < 1 << 31
    ),
)
