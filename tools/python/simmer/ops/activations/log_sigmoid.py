"""As flash-linear-attention's `logsigmoid`, which makes the gates of a linear attention."""

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op


@op(
    x="[...]",
    rules={"temperature to be positive": lambda temperature: temperature > 0},
    cases=["...=2x3x24", "temperature=16"],
    typical="...=16384x4096 temperature=16",
)
def log_sigmoid(x: Tensor, temperature: float = 1.0) -> Tensor:
    """log(sigmoid(x)) / temperature"""
    # Spelt out it would be one chain, but autograd would then keep and reread its steps in fp32.
    result = functional.logsigmoid(x)
    return result if temperature == 1 else result / temperature


log_sigmoid.backend(
    FLA, "modules.activations.ops:logsigmoid(x, temperature)", supports=lambda x: x.dim() > 0
)
