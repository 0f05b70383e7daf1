"""The convolution after the softmax of Golovneva et al. 2025, "Multi-Token Attention"."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import LIGER, op, widened
from simmer.ops._operands import alike, has_int32_offsets, is_not_double
from simmer.ops.attention._softmax import recent, weights_of


def _size_of_result(scores: Tensor, weight: Tensor, padding: int) -> int:
    return scores.shape[3] + 2 * padding - weight.shape[3] + 1


@op(
    scores="[b,h,t,t]",
    weight="[outputs,inputs,queries,keys]",
    bias="[outputs]",
    rules={
        "weight to split the heads of scores into equal groups": lambda scores, weight: (
            weight.numel() > 0
            and scores.shape[1] >= weight.shape[1]
            and scores.shape[1] % weight.shape[1] == 0
            and weight.shape[0] % (scores.shape[1] // weight.shape[1]) == 0
        ),
        "padding to be at least zero, and to leave room for weight": lambda scores, weight, padding: (
            padding >= 0 and scores.shape[3] > 0 and _size_of_result(scores, weight, padding) > 0
        ),
    },
    cases=[
        "b=2 h=2 t=9 outputs=3 inputs=2 queries=3 keys=3 padding=1",
        "outputs=2 inputs=1 bias=none padding=0",
        "queries=2 keys=5 padding=2",
    ],
    typical="b=2 h=16 t=1024 outputs=16 inputs=1 queries=5 keys=5 padding=2",
)
def multi_token_attention(
    scores: Tensor, weight: Tensor, bias: Tensor | None = None, padding: int = 0
) -> Tensor:
    """conv2d(causal softmax(scores), weight, bias), with zeros for the future.

    scores is [batch, heads, steps, steps], and the heads are the channels; a weight for fewer makes
    groups. `padding` is that of the keys, and (weight.shape[3] - 1) / 2 keeps the size. A query's
    window ends at that query, so no later one leaks into it. The result is square, and has the
    dtype of scores or of autocast.
    """
    steps, size = scores.shape[3], _size_of_result(scores, weight, padding)
    scores, weight, bias = alike(scores, weight, bias)
    weights = weights_of(widened(scores), recent(steps, None, scores.device)).to(scores.dtype)
    padded = functional.pad(weights, (0, 0, weight.shape[2] - 1, size - steps))
    groups = scores.shape[1] // weight.shape[1]
    mixed = functional.conv2d(padded, weight, bias, padding=(0, padding), groups=groups)
    return mixed.masked_fill(~recent(size, None, scores.device), 0)


def _liger(kernel: Any, scores: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Any:
    scores, weight, bias = alike(scores, weight, bias)
    if scores.dtype != torch.float16:
        scores = scores.clamp(min=-1e8)  # it hides the future with -1e9, so masks must stay above
    return kernel(scores, weight, bias, 1, padding, 1, scores.shape[1] // weight.shape[1], False)


multi_token_attention.backend(
    LIGER,
    "ops.multi_token_attention:LigerMultiTokenAttentionFunction("
    "scores, weight, bias, stride, padding, dilation, groups, sparse)",
    _liger,
    supports=lambda scores, weight, padding: (
        weight.shape[2] == weight.shape[3] > 2 * padding
        and is_not_double(scores)
        and has_int32_offsets(scores)
        and len(scores) * len(weight) * scores.shape[3] ** 2 < 1 << 31
        and len(scores) * max(scores.shape[1], len(weight)) < 1 << 16
    ),
)
