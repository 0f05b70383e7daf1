"""Guo et al. 2025, "Log-Linear Attention"."""

from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._chunks import in_chunks, joined, product, sum_after
from simmer.ops.linear_attention._fla import alike, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, make_log_decay
from simmer.ops.linear_attention._states import scaled


@op(
    q="[n,t,hk,dk]",
    k="[n,t,hk,dk]",
    v="[n,t,h,dv]",
    g="[n,t,h]",
    level_scales="[n,t,h,levels]",
    rules=NOT_EMPTY
    | {
        "the heads of v to be a multiple of those of q": lambda q, v: (
            q.shape[2] > 0 and v.shape[2] % q.shape[2] == 0
        ),
        "level_scales to have 1 + log2(steps) levels or more": lambda level_scales: (
            2 ** level_scales.shape[3] >= 2 * level_scales.shape[1]
        ),
    },
    constrain=make_log_decay,
    cases=[
        "n=1 t=134 hk=1 h=2 dk=64 dv=32 levels=9",
        "n=2 t=3 hk=2 h=4 dk=5 dv=4 levels=3 scale=0.7",
    ],
    typical="n=4 t=2048 hk=1 h=16 dk=128 dv=64 levels=12",
)
def log_linear_attn(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, level_scales: Tensor, scale: float = 1.0
) -> Tensor:
    """As `simple_gla`, but step t weights step s by its level_scales[bit length of t xor s] too.

    q and k may have fewer heads than v, each for a run of those. Returns only o.
    """
    steps, dtype = q.shape[1], v.dtype
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (scaled(q, scale), k))
    own, *others = level_scales[..., None].unbind(3)
    o = own * (q * k).sum(-1, keepdim=True) * v
    for level, weight in enumerate(others):
        # At this level, the second half of each block of steps attends to all of the first half.
        if (half := 2**level) >= steps:
            break
        (_, queries), (keys, _), (values, _), (early, late) = (
            in_chunks(x, 2 * half).chunk(2, -2) for x in (weight * q, k, v, g[..., None])
        )
        queries, keys = queries * late.cumsum(-2).exp(), (keys * sum_after(early).exp()).mT
        if half < q.shape[3]:
            read = product(product(queries, keys, dtype), values, dtype)
        else:
            read = product(queries, product(keys, values, dtype), dtype)
        o = o + joined(pad(read, (0, 0, half, 0)), steps)
    return o.to(dtype)


log_linear_attn.backend(
    FLA,
    "ops.log_linear_attn.chunk:chunk_log_linear_attn(q, k, v, g, level_scales, scale=)",
    lambda kernel, q, k, v, g, level_scales, scale: kernel(
        *alike(q, k, v), g, level_scales, scale=scale
    )[0],
    # It reads the seven levels of a whole chunk, however short the sequence is.
    supports=lambda q, v, level_scales: (
        suits(q, v)
        and q.shape[3] % 64 == 0
        and v.shape[3].bit_count() == 1
        and 64 <= q.shape[1] <= 1 << 16
    ),
)
