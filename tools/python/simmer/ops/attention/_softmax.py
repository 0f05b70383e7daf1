"""What the kinds of softmax attention share.

Their tensors are [batch, steps, heads, width], and consecutive query heads may share a head of the
keys. Products are taken in the dtype of the values or of autocast, and softmax in at least fp32.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import widened
from simmer.ops._operands import alike, has_int32_offsets, has_wide_heads

GROUPED_HEADS: dict[str, Callable[..., object]] = {
    "q to have steps and a width": lambda q: q.shape[-3] > 0 and q.shape[-1] > 0,
    "the heads of q to be a multiple of those of k": lambda q, k: (
        0 < k.shape[-2] <= q.shape[-2] and q.shape[-2] % k.shape[-2] == 0
    ),
}


def operands(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In the dtype of the products."""
    v, q, k = alike(v, q, k)
    return q, k, v


def by_head(x: Tensor, heads: int) -> Tensor:
    """With the heads before the steps, and each repeated for its group."""
    x = x.transpose(1, 2)
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1)


def operands_by_head(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = operands(q, k, v)
    return q.transpose(1, 2), by_head(k, q.shape[2]), by_head(v, q.shape[2])


def in_chunks(x: Tensor, size: int) -> Tensor:
    """From [..., steps, width] to [..., chunks, size, width], widened and padded with zeros."""
    padded = functional.pad(widened(x), (0, 0, 0, -x.shape[-2] % size))
    return torch.unflatten(padded, -2, (padded.shape[-2] // size, size))


def scale_of(q: Tensor, scale: float | None) -> float:
    return q.shape[-1] ** -0.5 if scale is None else scale


def scores_of(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    return widened((q * scale_of(q, scale)) @ k.mT)  # scaled first, for the range of fp16


def distances(steps: int, device: torch.device, start: int = 0) -> Tensor:
    """For each query from `start` on and each key, how many steps earlier the key is."""
    places = torch.arange(steps, device=device, dtype=torch.int32)
    return places[start:, None] - places


def recent(steps: int, window: int | None, device: torch.device, start: int = 0) -> Tensor:
    """Which keys are among a query's last `window`, its own included."""
    earlier = distances(steps, device, start)
    return earlier >= 0 if window is None else (earlier >= 0) & (earlier < window)


def running_sums(g: Tensor | None) -> Tensor | None:
    """Of gates of [batch, steps, heads], with the steps last."""
    return None if g is None else widened(g).transpose(1, 2).cumsum(-1)


def forgotten(sums: Tensor, start: int, stop: int) -> Tensor:
    """The sum of the gates after each key, up to each query."""
    return sums[:, :, start:stop, None] - sums[:, :, None, :stop]


def weights_of(scores: Tensor, is_visible: Tensor) -> Tensor:
    return scores.masked_fill(~is_visible, -torch.inf).softmax(-1)


def weights_or_zero(scores: Tensor, is_visible: Tensor) -> Tensor:
    """For masks under which a query may see nothing."""
    is_blind = ~is_visible.any(-1, keepdim=True)
    return weights_of(scores, is_visible | is_blind).masked_fill(is_blind, 0)


def averaged(weights: Tensor, v: Tensor) -> Tensor:
    """With the steps before the heads again."""
    return (weights.to(v.dtype) @ v).transpose(1, 2)


def make_forget_gates(*gates: Tensor | None) -> None:
    for each in gates:
        if each is not None:
            each.copy_(functional.logsigmoid(each.clamp(-4, 4)) / 16)  # slow enough to span tiles


def make_unit_size(*tensors: Tensor) -> None:
    """For an op that amplifies the rounding of large scores until no kernel can be judged."""
    for each in tensors:
        each.copy_(functional.rms_norm(widened(each), each.shape[-1:], eps=1e-12))


def suits_tiles(q: Tensor, v: Tensor) -> bool:
    """Widths that the kernels need not pad, and sizes that fit their grids and offsets."""
    return (
        all(each.shape[-1] in (16, 32, 64, 128) for each in (q, v))
        and has_wide_heads(q, v)
        and has_int32_offsets(q, v)
        and q.numel() // q.shape[-1] * v.shape[-1] < 1 << 31
        and q.shape[:-3].numel() * q.shape[-2] < 1 << 16
    )


def suits_fla(q: Tensor, v: Tensor) -> bool:
    """It would round fp32 to TF32."""
    return v.element_size() == 2 and suits_tiles(q, v)
