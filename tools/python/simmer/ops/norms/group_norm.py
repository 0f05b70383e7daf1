"""Wu and He 2018, "Group Normalization"."""

from torch import Tensor

from simmer.ops._define import op
from simmer.ops.norms._rows import EPS_RULE, GROUPS_RULE, group_normed


@op(
    x="[b,num_groups*c,...]",
    weight="[num_groups*c]",
    bias="[num_groups*c]",
    rules=EPS_RULE | GROUPS_RULE,
    cases=["b=3 num_groups=2 c=4 ...=2x3", "weight=none eps=0.1", "x=[b,num_groups*c] bias=none"],
    typical="b=32 num_groups=32 c=16 ...=64x64",
    tuned_as="group_norm group_norm_backward",
)
def group_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_groups: int = 1,
    eps: float = 1e-6,
) -> Tensor:
    """The layer norm of each group of channels, with a weight and a bias for each channel"""
    return group_normed(x, weight, bias, num_groups, eps).to(x.dtype)
