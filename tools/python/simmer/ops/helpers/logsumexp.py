"""The logarithm of softmax's denominator."""

from torch import Tensor

from simmer.ops._define import FLA, op, widened


@op(x="[...,d]", cases=["...=2x3 d=37", "...=5 scale=-0.7"], typical="...=8192 d=32000")
def logsumexp(x: Tensor, scale: float | None = None) -> Tensor:
    """log Σ exp(scale · x) along the last dimension, in at least fp32."""
    return (widened(x) if scale is None else widened(x) * scale).logsumexp(-1)


logsumexp.backend(
    FLA,
    "ops.utils.logsumexp:logsumexp_fwd(x, scale)",
    supports=lambda x: x.dim() > 1 and 0 < x.numel() < 1 << 31 and x.element_size() <= 4,
    backward=False,
)
