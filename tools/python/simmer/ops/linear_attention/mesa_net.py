"""Von Oswald et al. 2025, "MesaNet: Sequence Modeling by Locally Optimal Test-Time Training"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import suits
from simmer.ops.linear_attention._inputs import NOT_EMPTY, QKV, make_regression
from simmer.ops.linear_attention._regression import key_moments, regression


@op(
    **QKV,
    g="[n,t,h]",
    beta="[n,t,h]",
    lamb="[h,dk]",
    h_kk="[n,h,dk,dk]",
    h_kv="[n,h,dk,dv]",
    rules=NOT_EMPTY | {"iterations to be positive": lambda iterations: iterations > 0},
    constrain=make_regression,
    cases=[
        "n=1 t=20 h=2 dk=16 dv=16",
        "t=70 h_kk=none",
        "n=2 t=3 dk=2 dv=4 h_kk=none h_kv=none iterations=3",
    ],
    typical="n=4 t=2048 h=8 dk=128 dv=128 h_kk=none h_kv=none",
)
def mesa_net(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    lamb: Tensor,
    h_kk: Tensor | None = None,
    h_kv: Tensor | None = None,
    iterations: int = 30,
) -> tuple[Tensor, Tensor, Tensor]:
    """H = exp(g) H + beta · kᵀ k and G = exp(g) G + beta · kᵀ v, then o = q (H + diag(lamb))⁻¹ G.

    As `gated_delta_rule`; lamb is [heads, width] and positive, and H is symmetric. Each pass solves
    its system by `iterations` steps of conjugate gradients. Returns o and the last H and G.
    """
    return regression(q, k, v, g, beta, lamb, h_kk, h_kv, iterations)


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    lamb: Tensor,
    h_kv: Tensor | None,
    iterations: int,
) -> Any:
    # It ignores h_kv unless it gets h_kk too.
    first = [None, None] if h_kv is None else [torch.zeros_like(h_kv).float(), h_kv.float()]
    o, _, last = kernel(q, k, v, g, beta, lamb, *first, True, iterations)
    return o, key_moments(k, g, beta, None), last  # it forms H in 16 bits


mesa_net.backend(
    FLA,
    "ops.mesa_net.chunk:chunk_mesa_net"
    "(q, k, v, g, beta, lamb, h_kk_init, h_kv_init, output_final_state, max_CG_iteration)",
    _fla,
    supports=lambda q, v, h_kk: suits(q, v) and q.shape[3] == v.shape[3] <= 128 and h_kk is None,
    saves_result=True,
)
