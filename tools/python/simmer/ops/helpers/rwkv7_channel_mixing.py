"""Peng et al. 2025, "RWKV-7 'Goose' with Expressive Dynamic State Evolution"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.helpers._sequences import is_tile
from simmer.ops.linear_attention._chunks import delayed


def _make_moderate(x_k: Tensor, key_weight: Tensor, value_weight: Tensor) -> None:
    x_k.sigmoid_()
    for weight in (key_weight, value_weight):
        weight.tanh_().div_(max(1, weight.shape[0]) ** 0.5)


@op(
    x="[n,t,d]",
    x_prev="[n,d]",
    x_k="[d] | [1,1,d]",
    key_weight="[d,f]",
    value_weight="[f,d]",
    rules={"x to have steps": lambda x: x.shape[1] > 0},
    constrain=_make_moderate,
    cases=["n=2 t=19 d=24 f=40", "t=3 x_k=[1,1,d]"],
    typical="n=8 t=2048 d=1024 f=4096",
)
def rwkv7_channel_mixing(
    x: Tensor, x_prev: Tensor, x_k: Tensor, key_weight: Tensor, value_weight: Tensor
) -> tuple[Tensor, Tensor]:
    """relu((x + token_shift(x, x_prev) · x_k) @ key_weight)² @ value_weight, and x's last step.

    x is [batch, steps, channels]. Unlike those of a linear layer, the weights are [in, out].
    """
    mixed = (x + (delayed(x, x_prev) - x) * x_k).to(x.dtype)
    hidden = (mixed @ key_weight.to(x.dtype)).relu()
    return (hidden * hidden) @ value_weight.to(x.dtype), x[:, -1].clone()


rwkv7_channel_mixing.backend(
    FLA,
    "ops.rwkv7.channel_mixing:channel_mixing_rwkv7"
    "(x, x_prev, x_k, key_weight, value_weight, inplace)",
    lambda kernel, x, x_prev, x_k, key_weight, value_weight: kernel(
        x, x_prev, x_k.reshape(1, 1, -1), key_weight.to(x.dtype), value_weight.to(x.dtype), False
    ),
    supports=lambda x, key_weight: (
        is_tile(x)
        and x.shape[2] > 1
        and 0 < x.shape[0] * x.shape[1] * key_weight.shape[1] < 1 << 31
    ),
)
