"""Su et al. 2021, "RoFormer", as the text model of Llama 4 applies it."""

from torch import Tensor

from simmer.ops._define import LIGER, op, widened
from simmer.ops.positional._rotations import make_angles, rotated, suits_liger


@op(
    q="[b,t,h,2*pairs]",
    k="[b,t,hk,2*pairs]",
    freqs="[t,pairs,2]",
    constrain=lambda freqs: make_angles(*freqs.unbind(-1)),
    constants="freqs",
    cases=["b=2 t=5 h=4 hk=2 pairs=8", "b=1 h=1 hk=3 pairs=3"],
    typical="b=8 t=2048 h=40 hk=8 pairs=64",
)
def llama4_rope(q: Tensor, k: Tensor, freqs: Tensor) -> tuple[Tensor, Tensor]:
    """q and k times freqs, where two neighbouring elements make a complex number.

    q and k are [batch, steps, heads, width], and keep their dtypes. freqs is the `view_as_real` of
    a table [steps, width / 2], and gets no gradient.
    """
    cos, sin = freqs.unsqueeze(1).unbind(-1)
    return rotated(q, cos, sin, interleaved=True), rotated(k, cos, sin, interleaved=True)


llama4_rope.backend(
    LIGER,
    "ops.llama4_rope:LigerLlama4RopeFunction(q, k, freqs_cis)",
    lambda kernel, q, k, freqs: kernel(q, k, widened(freqs.detach())),
    # It reads the strides of a dimension of one, which may be anything in a contiguous tensor.
    supports=lambda q, k, freqs: suits_liger(q, k, freqs) and q.shape[1] > 1,
    overwrites="q k grad",
)
