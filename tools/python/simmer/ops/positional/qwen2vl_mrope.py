"""The multimodal rotary embedding of Wang et al. 2024, "Qwen2-VL"."""

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op, widened
from simmer.ops.positional._rotations import make_angles, rotated, suits_liger


def _by_section(table: Tensor, temporal: int, height: int, width: int) -> Tensor:
    parts = table[..., : temporal + height + width].split([temporal, height, width], -1)
    return torch.cat([part[axis] for axis, part in enumerate(parts)], -1).unsqueeze(1)


@op(
    q="[b,h,t,d]",
    k="[b,hk,t,d]",
    cos="[3,b,t,d]",
    sin="[3,b,t,d]",
    rules={
        "the three sections to add up to half the width of q": lambda q, temporal, height, width: (
            min(temporal, height, width) >= 0 and 2 * (temporal + height + width) == q.shape[3]
        )
    },
    constrain=make_angles,
    constants="cos sin",
    cases=[
        "b=2 h=4 hk=2 t=5 d=16 temporal=2 height=3 width=3",
        "b=1 h=3 hk=1 d=6 temporal=2 height=0 width=1",
    ],
    typical="b=4 h=28 hk=4 t=2048 d=128 temporal=16 height=24 width=24",
)
def qwen2vl_mrope(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, temporal: int, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """The `rope` of q and k, whose pairs take their angles from three positions of a token.

    Pass the model's `*mrope_section` last: so many pairs use each of the three tables. q and k are
    [batch, heads, steps, d], and keep their dtypes. The tables are [3, batch, steps, d], and get no
    gradient. Their second halves, which repeat the first in transformers, are not read.
    """
    cos, sin = _by_section(cos, temporal, height, width), _by_section(sin, temporal, height, width)
    return rotated(q, cos, sin, interleaved=False), rotated(k, cos, sin, interleaved=False)


qwen2vl_mrope.backend(
    LIGER,
    "ops.qwen2vl_mrope:LigerQwen2VLMRopeFunction(q, k, cos, sin, mrope_section)",
    # It computes in the dtype of the tables.
    lambda kernel, q, k, cos, sin, temporal, height, width: kernel(
        q, k, widened(cos.detach()), widened(sin.detach()), (temporal, height, width)
    ),
    supports=lambda q, k, cos, sin: suits_liger(q, k, cos) and sin.dtype == cos.dtype,
    overwrites="q k grad",
)
