"""What the references share that run a recurrence a chunk of steps at a time.

As in attention, the products are taken in the dtype of the values, and the gates and the state are
kept in at least fp32.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from simmer.ops._define import widened


def first_state(q: Tensor, v: Tensor, state: Tensor | None) -> Tensor:
    batch, _, heads, keys = q.shape
    return widened(v.new_zeros(batch, heads, keys, v.shape[3]) if state is None else state)


def chunks(steps: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Widened, and with the heads before the steps."""
    return zip(*(widened(x).transpose(1, 2).split(steps, 2) for x in tensors), strict=True)


def decay_between_steps(total: Tensor) -> Tensor:
    """From [..., steps, gates] to [..., later step, earlier step, gates]; zero for the future."""
    steps = torch.arange(total.shape[-2], device=total.device)
    is_future = (steps[:, None] < steps).unsqueeze(-1)
    return (total.unsqueeze(-2) - total.unsqueeze(-3)).masked_fill(is_future, -torch.inf).exp()


def product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    return widened(a.to(dtype) @ b.to(dtype))


def advanced(state: Tensor, total: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype) -> Tensor:
    last = total[..., -1:, :]
    return state * last.mT.exp() + product((k * (last - total).exp()).mT, v, dtype)


def joined(outputs: list[Tensor], q: Tensor, v: Tensor, scale: float | None) -> Tensor:
    factor = q.shape[-1] ** -0.5 if scale is None else scale
    return (torch.cat([out.transpose(1, 2) for out in outputs], 1) * factor).to(v.dtype)


def make_log_decay(g: Tensor) -> None:
    g.copy_(logsigmoid(g) / 16)  # slow enough for the state to outlast a chunk


def suits_fla(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return (
        q.dtype == k.dtype == v.dtype
        and q.element_size() == 2
        and all(x.shape[-1] % 16 == 0 and x.shape[-1] <= 256 for x in (q, v))
    )
