"""Peng et al. 2025, "RWKV-7 'Goose' with Expressive Dynamic State Evolution"."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.helpers._sequences import is_tile


@op(
    r="[n,t,h,dk]",
    k="[n,t,h,dk]",
    r_k="[h,dk]",
    v="[n,t,h,dv]",
    o="[n,t,h*dv]",
    g="[n,t,h*dv]",
    cases=["n=2 t=19 h=2 dk=16 dv=16", "t=3 dk=5 dv=3"],
    typical="n=8 t=2048 h=32 dk=64 dv=64",
)
def rwkv7_gate_output(o: Tensor, r: Tensor, k: Tensor, r_k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    """(o + Σ(r · k · r_k) v) · g, where the sum is over a head's width.

    r, k and v are [batch, steps, heads, width]. In o and g, the heads are joined.
    """
    bonus = (widened(r) * k * r_k).sum(-1, keepdim=True) * v
    return ((o + bonus.flatten(2)) * g).to(o.dtype)


rwkv7_gate_output.backend(
    FLA,
    "ops.rwkv7.gate_output_correction:gate_output_correction(o, r, k, r_k, v, g)",
    supports=lambda r, v: all(is_tile(x) and x.shape[3] <= 256 for x in (r, v)),
)
