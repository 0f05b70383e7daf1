"""The decay gate of Kimi Team 2025, "Kimi Linear"."""

from typing import Any

from torch import Tensor
from torch.nn.functional import softplus

from simmer.ops._define import widened

GATE: dict[str, Any] = {
    "A_log": "[h]",
    "dt_bias": "[h,d] | [h*d]",
    "constrain": lambda A_log: A_log.clamp_(-3, 3),
}


def decay_gate(
    g: Tensor, log_rate: Tensor, bias: Tensor | None, lower_bound: float | None
) -> Tensor:
    x = widened(g) if bias is None else widened(g) + bias.reshape(g.shape[-2:])
    rate = widened(log_rate).exp()[:, None]
    return (
        -rate * softplus(x, threshold=40)
        if lower_bound is None
        else lower_bound * (rate * x).sigmoid()
    )
