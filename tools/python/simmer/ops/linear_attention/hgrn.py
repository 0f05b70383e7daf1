"""Qin et al. 2023, "Hierarchically Gated Recurrent Neural Network for Sequence Modeling"."""

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._chunks import scan
from simmer.ops.linear_attention._fla import fits_launch, in_single
from simmer.ops.linear_attention._inputs import make_log_decay


@op(
    x="[n,t,d]",
    g="[n,t,d]",
    state="[n,d]",
    rules={"x to have steps": lambda x: x.shape[1] > 0},
    constrain=make_log_decay,
    cases=["n=2 t=21 d=40", "t=3 d=5 state=none"],
    typical="n=8 t=2048 d=1024 state=none",
)
def hgrn(x: Tensor, g: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """h = exp(g) h + x at each step, in each channel.

    Tensors are [batch, steps, channels], and g is at most zero. Returns every h, and the last one
    in at least fp32.
    """
    h = scan(widened(g), widened(x), widened(torch.zeros_like(x[:, 0]) if state is None else state))
    return h.to(x.dtype, copy=True), h[:, -1].clone()


hgrn.backend(
    FLA,
    "ops.hgrn.chunk:chunk_hgrn(x, g, initial_state, output_final_state)",
    lambda kernel, x, g, state: kernel(x, g, in_single(state), True),
    supports=lambda x: fits_launch(x) and x.element_size() <= 4,
    saves_result=True,
)
