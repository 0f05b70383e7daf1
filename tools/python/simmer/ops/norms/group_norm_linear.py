"""As flash-linear-attention's `group_norm_linear`."""

from torch import Tensor

from simmer._backends._packages import fits_fla
from simmer.ops._define import FLA, op
from simmer.ops.norms._rows import EPS_RULE, GROUPS_RULE, group_normed, projected


@op(
    x="[...,num_groups*c]",
    norm_weight="[num_groups*c]",
    norm_bias="[num_groups*c]",
    linear_weight="[m,num_groups*c]",
    linear_bias="[m]",
    rules=EPS_RULE | GROUPS_RULE,
    cases=["...=2x3 num_groups=2 c=12 m=5", "norm_bias=none linear_bias=none eps=0.1"],
    typical="...=16384 num_groups=16 c=128 m=2048 linear_bias=none",
)
def group_norm_linear(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None = None,
    num_groups: int = 1,
    eps: float = 1e-6,
) -> Tensor:
    """linear(group_norm(x) · norm_weight + norm_bias), with the channels last"""
    normed = group_normed(x.reshape(-1, x.shape[-1]), norm_weight, norm_bias, num_groups, eps)
    return projected(normed.view(x.shape), linear_weight, linear_bias)


group_norm_linear.backend(
    FLA,
    "modules.norm.layernorm:group_norm_linear"
    "(x, norm_weight, norm_bias, linear_weight, linear_bias, eps=, num_groups=)",
    lambda kernel, x, norm_weight, norm_bias, linear_weight, linear_bias, num_groups, eps: kernel(
        x, norm_weight, norm_bias, linear_weight, linear_bias, eps=eps, num_groups=num_groups
    ),
    supports=fits_fla,
)
