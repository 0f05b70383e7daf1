"""Hassani and Shi 2022, "Dilated Neighborhood Attention Transformer", along one dimension."""

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import LIGER, op
from simmer.ops.attention._softmax import distances, operands


@op(
    q="[b,h,t,d]",
    k="[b,h,t,d]",
    v="[b,h,t,d]",
    rules={
        "kernel_size to be odd and positive": lambda kernel_size: (
            kernel_size > 0 and kernel_size % 2 == 1
        ),
        "dilation to be positive": lambda dilation: dilation > 0,
    },
    cases=["b=2 h=2 t=20 d=16", "kernel_size=3 dilation=2 softmax_scale=0.7", "t=2 d=5"],
    typical="b=4 h=16 t=1024 d=64 kernel_size=63",
)
def neighborhood_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kernel_size: int = 7,
    dilation: int = 1,
    softmax_scale: float | None = None,
) -> Tensor:
    """`attn` over the kernel_size keys around each query, which lie `dilation` steps apart.

    Tensors are [batch, heads, steps, width]. As in Liger-Kernel, a window is cut off at the ends,
    whereas NATTEN shifts it.
    """
    apart = distances(q.shape[2], q.device).abs()
    is_near = (apart <= kernel_size // 2 * dilation) & (apart % dilation == 0)
    return functional.scaled_dot_product_attention(
        *operands(q, k, v), attn_mask=is_near, scale=softmax_scale
    )


neighborhood_attn.backend(
    LIGER,
    "ops.fused_neighborhood_attention:LigerFusedNeighborhoodAttentionFunction("
    "query, key, value, kernel_size, dilation, scale)",
    lambda kernel, q, k, v, kernel_size, dilation, softmax_scale: kernel(
        *operands(q, k, v), kernel_size, dilation, softmax_scale
    ),
    # It would round fp32 to TF32, and it holds all scores.
    supports=lambda v: (
        v.element_size() == 2
        and v.shape[2] >= 16
        and v.shape[3] in (16, 32, 64, 128)
        and 0 < v.shape[:3].numel() * max(v.shape[2:]) < 1 << 31
    ),
)
