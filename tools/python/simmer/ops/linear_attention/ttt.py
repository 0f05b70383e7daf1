"""Sun et al. 2024, "Learning to (Learn at Test Time): RNNs with Expressive Hidden States"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.linear_attention._chunks import product
from simmer.ops.linear_attention._fla import alike, in_single, suits
from simmer.ops.linear_attention._inner_loss import gradient_terms, plus_its_norm
from simmer.ops.linear_attention._inputs import NOT_EMPTY, make_inner_model, make_unit
from simmer.ops.linear_attention._states import scaled


def _make_stable(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    b: Tensor,
    eta: Tensor,
    state: Tensor | None,
    bias: Tensor | None,
) -> None:
    make_inner_model(q, k, v, w, b)
    eta.sigmoid_().mul_(0.005)
    for x in (state, bias):
        if x is not None:
            make_unit(x)


@op(
    q="[n,t,h,d]",
    k="[n,t,h,d]",
    v="[n,t,h,d]",
    w="[h,d]",
    b="[h,d]",
    eta="[n,t,h]",
    state="[n,h,d,d]",
    bias="[n,h,d]",
    rules=NOT_EMPTY
    | {
        "eps to be positive": lambda eps: eps > 0,
        "chunk_size to be positive": lambda chunk_size: chunk_size > 0,
    },
    constrain=_make_stable,
    cases=["n=1 t=37 h=2 d=16", "n=2 t=5 d=4 state=none bias=none scale=0.7 eps=0.1 chunk_size=3"],
    typical="n=4 t=2048 h=16 d=64",
)
def ttt(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    b: Tensor,
    eta: Tensor,
    state: Tensor | None = None,
    bias: Tensor | None = None,
    scale: float | None = None,
    eps: float = 1e-6,
    chunk_size: int = 16,
) -> tuple[Tensor, Tensor, Tensor]:
    """TTT-Linear: gradient descent of W and c on ½ |norm(k W + c) - (v - k)|², a chunk at a time.

    norm is a layer norm with w and b. A step sums its chunk's gradients so far, all taken at the
    chunk's start, and descends by its own eta times that. Then z = scale · q W + c, and
    o = z + norm(z). Returns o and the last W and c, to pass as `state` and `bias`.
    """
    batch, _, heads, width = q.shape
    dtype, w, b = v.dtype, widened(w)[:, None], widened(b)[:, None]
    weight = w.new_zeros(batch, heads, width, width) if state is None else widened(state)
    offset = w.new_zeros(batch, heads, 1, width) if bias is None else widened(bias)[:, :, None]
    tensors = scaled(q, scale), widened(k), widened(v) - k, widened(eta)[..., None]
    outputs = []
    for queries, keys, target, rate in zip(
        *(x.transpose(1, 2).split(chunk_size, 2) for x in tensors), strict=True
    ):
        by_unit, removed, factor = gradient_terms(
            product(keys, weight, dtype) + offset, target, w, b, eps
        )
        gradient = (by_unit - removed) * factor
        descent = product(rate * (product(queries, keys.mT, dtype) + 1).tril(), gradient, dtype)
        outputs.append(product(queries, weight, dtype) + offset - descent)
        weight = weight - product((rate[:, :, -1:] * keys).mT, gradient, dtype)
        offset = offset - rate[:, :, -1:] * gradient.sum(2, keepdim=True)
    o = plus_its_norm(torch.cat(outputs, 2), w, b, eps)
    return o.transpose(1, 2).to(dtype), weight, offset[:, :, 0]


def _fla(
    kernel: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    b: Tensor,
    eta: Tensor,
    state: Any,
    bias: Any,
    scale: float | None,
    eps: float,
) -> Any:
    first = in_single(state), None if bias is None else bias.float()[:, :, None]
    o, weight, offset = kernel(*alike(q, k, v), w, b, eta[..., None], scale, eps, 16, *first, True)
    return o, weight, offset[:, :, 0]


ttt.backend(
    FLA,
    "ops.ttt.chunk:chunk_ttt_linear(q, k, v, w, b, eta, scale, eps, chunk_size, initial_state, "
    "initial_state_bias, output_final_state)",
    _fla,
    supports=lambda q, v, scale, chunk_size: (
        suits(q, v)
        and q.shape[3] in (16, 32, 64, 128)
        and chunk_size == 16
        and (scale is None or scale > 0)
    ),
)
