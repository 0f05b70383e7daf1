"""Katharopoulos et al. 2020, "Transformers are RNNs"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops._operands import without_autocast
from simmer.ops.linear_attention._chunks import for_long_sums
from simmer.ops.linear_attention._fla import OPTIONS, alike, in_single, options, suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV
from simmer.ops.linear_attention._states import States, scaled


def _make_positive(q: Tensor, k: Tensor, key_sum: Tensor | None) -> None:
    for x in (q, k, key_sum):
        if x is not None:
            x.abs_()


@op(
    **QKV,
    state="[n,h,dk,dv]",
    key_sum="[n,h,dk]",
    rules=NOT_EMPTY,
    constrain=_make_positive,
    cases=[
        "n=1 t=70 h=2 dk=16 dv=32",
        "normalize=false",
        "state=none key_sum=none",
        "n=2 t=3 dk=5 dv=4 state=none key_sum=none scale=0.7",
    ],
    typical="n=4 t=2048 h=8 dk=128 dv=128 state=none key_sum=none",
)
def linear_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None = None,
    key_sum: Tensor | None = None,
    scale: float | None = None,
    normalize: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """S += kᵀ v and z += k, and then o = scale · q S / (scale · q · z + 1e-10), at each step.

    Tensors are [batch, steps, heads, width]. Apply a positive feature map to q and k first, or turn
    the division off with `normalize`. Returns o and the last S and z, to pass as `state` and
    `key_sum`.
    """
    dtype = for_long_sums(v) if normalize else v.dtype
    with without_autocast(v):
        q, states = scaled(q, scale), States(k, v, None, state, dtype=dtype)
        o = states.read(q)
    sums = widened(k).cumsum(1) if normalize else widened(k).sum(1, keepdim=True)
    sums = sums if key_sum is None else sums + key_sum[:, None]
    if normalize:
        o = o / ((q * sums).sum(-1, keepdim=True) + 1e-10)
    return o.to(v.dtype), states.last, sums[:, -1].clone()


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None,
    key_sum: Tensor | None,
    scale: float | None,
    normalize: bool,
) -> Any:
    arguments = options(state, scale)
    if not normalize:
        o, last = kernel(*alike(q, k, v), **arguments, normalize=False)
        return o, last, k.sum(1, dtype=torch.float32) + (0 if key_sum is None else key_sum)
    arguments["initial_state"] = in_single(state), None if key_sum is None else key_sum[:, None]
    o, (last, sums) = kernel(*alike(q, k, v), **arguments, normalize=True)
    return o, last, sums[:, 0].clone()


linear_attn.backend(
    FLA,
    f"ops.linear_attn.chunk:chunk_linear_attn(q, k, v, {OPTIONS}, normalize=)",
    _fla,
    supports=suits,
)
