"""Attention over a fixed number of slots, each a decaying sum of keys and of values."""

from torch import Tensor

from simmer.ops.linear_attention._states import States, scaled


def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    s: Tensor,
    g: Tensor,
    key_state: Tensor | None,
    value_state: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    keys = States(s, k, g, None if key_state is None else key_state.mT, dtype=v.dtype)
    values = States(s, v, g, value_state)
    weights = keys.read_transposed(scaled(q, scale)).softmax(-1)
    return values.read(weights).to(v.dtype), keys.last.mT, values.last
