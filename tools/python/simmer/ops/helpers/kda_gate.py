"""Kimi Team 2025, "Kimi Linear: An Expressive, Efficient Attention Architecture"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._gates import GATE, decay_gate


@op(
    g="[...,h,d]",
    **GATE,
    cases=["...=2x19 h=2 d=12", "dt_bias=[h*d]", "...=3 dt_bias=none lower_bound=-5.0"],
    typical="...=4x4096 h=16 d=128",
)
def kda_gate(
    g: Tensor, A_log: Tensor, dt_bias: Tensor | None = None, lower_bound: float | None = None
) -> Tensor:
    """The log decay for `kda`, in at least fp32: -exp(A_log) · softplus(g + dt_bias).

    With `lower_bound`, it is lower_bound · sigmoid(exp(A_log) · (g + dt_bias)). g is
    [..., heads, width], and A_log has one number for each head.
    """
    return decay_gate(g, A_log, dt_bias, lower_bound)


kda_gate.backend(
    FLA,
    "ops.kda.gate:fused_kda_gate(g, A_log, dt_bias, lower_bound)",
    lambda kernel, g, A_log, dt_bias, lower_bound: kernel(
        g, A_log, None if dt_bias is None else dt_bias.flatten(), lower_bound
    ),
    supports=lambda g: (
        0 < g.numel() < 1 << 31
        and g.shape[-2] < 1 << 16
        and g.shape[-1] <= 256
        and g.element_size() <= 4
    ),
)
