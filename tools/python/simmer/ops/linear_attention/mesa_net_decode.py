"""Von Oswald et al. 2025, "MesaNet: Sequence Modeling by Locally Optimal Test-Time Training"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.linear_attention._fla import fits_tiles
from simmer.ops.linear_attention._inputs import make_regression
from simmer.ops.linear_attention._regression import regression


@op(
    q="[n,h,dk]",
    k="[n,h,dk]",
    v="[n,h,dv]",
    g="[n,h]",
    lamb="[h,dk]",
    beta="[n,h]",
    h_kk="[n,h,dk,dk]",
    h_kv="[n,h,dk,dv]",
    rules={
        "q to have a width": lambda q: q.shape[2] > 0,
        "iterations to be positive": lambda iterations: iterations > 0,
    },
    constrain=make_regression,
    cases=["n=2 h=2 dk=16 dv=32", "dk=2 dv=4 iterations=3"],
    typical="n=64 h=8 dk=128 dv=128",
)
def mesa_net_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    lamb: Tensor,
    beta: Tensor,
    h_kk: Tensor,
    h_kv: Tensor,
    iterations: int = 30,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of `mesa_net`, on tensors without the dimension of the steps.

    As in flash-linear-attention, lamb comes before beta here.
    """
    q, k, v, g, beta = (x[:, None] for x in (q, k, v, g, beta))
    o, h_kk, h_kv = regression(q, k, v, g, beta, lamb, h_kk, h_kv, iterations)
    return o[:, 0], h_kk, h_kv


mesa_net_decode.backend(
    FLA,
    "ops.mesa_net.decoding_one_step:mesa_net_decoding_one_step"
    "(q, k, v, g, lamb, beta, prev_h_kk, prev_h_kv, max_CG_iteration)",
    lambda kernel, q, k, v, g, lamb, beta, h_kk, h_kv, iterations: kernel(
        q.to(v.dtype), k, v, g, lamb, beta, h_kk.float(), h_kv.float(), iterations
    ),
    supports=lambda q, v: v.element_size() <= 4 and fits_tiles(q, v, widest=128),
    backward=False,
)
