"""Vaswani et al. 2017, "Attention Is All You Need", with the groups of Ainslie et al. 2023."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op
from simmer.ops.attention._flash import VERSIONS, first, suits_flash
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    operands,
    operands_by_head,
    suits_fla,
)


@op(
    q="[b,t,h,d]",
    k="[b,t,hk,d]",
    v="[b,t,hk,dv]",
    rules=GROUPED_HEADS,
    cases=[
        "b=2 t=20 h=4 hk=2 d=16 dv=16 causal=true",
        "t=3 d=5 dv=4 causal=false softmax_scale=2.0",
    ],
    typical="b=4 t=2048 h=16 hk=4 d=128 dv=128",
)
def attn(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, softmax_scale: float | None = None
) -> Tensor:
    """softmax(scale · q kᵀ) v, in the dtype of v or of autocast. The scale defaults to width^-½.

    Tensors are [batch, steps, heads, width]. k and v may have fewer heads than q, and each of them
    then serves as many consecutive heads of q.
    """
    if v.element_size() == 2 and q.shape[3] == v.shape[3]:
        q, k, v = (each.transpose(1, 2) for each in operands(q, k, v))
    else:  # the only kernel of torch's that then takes groups holds all scores
        q, k, v = operands_by_head(q, k, v)
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=softmax_scale, enable_gqa=True
    ).transpose(1, 2)


def _flash(kernel: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool, softmax_scale: Any) -> Any:
    return first(kernel(*operands(q, k, v), softmax_scale=softmax_scale, causal=causal))


attn.backend(
    FLA,
    "ops.attn.parallel:parallel_attn(q, k, v, scale=)",
    lambda kernel, q, k, v, softmax_scale: kernel(*operands(q, k, v), scale=softmax_scale),
    supports=lambda q, v, causal: causal and suits_fla(q, v),
    saves_result=True,
)
for package, module in VERSIONS:
    signature = f"{module}:flash_attn_func(q, k, v, softmax_scale=, causal=)"
    attn.backend(package, signature, _flash, supports=suits_flash, saves_result=True)
