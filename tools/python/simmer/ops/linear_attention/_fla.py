"""How flash-linear-attention's chunked kernels are called, and on what."""

from typing import Any

from torch import Tensor

from simmer.ops._operands import has_wide_heads

#: In a signature, the parameters that `options` fills.
OPTIONS = "scale=, initial_state=, output_final_state="

_MOST_BLOCKS = 65535  # along a grid's second or third axis


def fits_launch(x: Tensor) -> bool:
    """Batch times heads, or the chunks, may be an axis of the grid. Offsets may have 32 bits."""
    rows = x.shape[0] * (x.shape[2] if x.dim() == 4 else 1)
    return 0 < x.numel() < 1 << 29 and max(rows, x.shape[1] // 16 + 1) <= _MOST_BLOCKS


def fits_tiles(*tensors: Tensor, widest: int = 256) -> bool:
    return all(fits_launch(x) and x.shape[-1] % 16 == 0 and x.shape[-1] <= widest for x in tensors)


def suits(q: Tensor, v: Tensor) -> bool:
    """In fp32 the kernels multiply in TF32, or refuse."""
    return v.element_size() == 2 and fits_tiles(q, v) and has_wide_heads(q, v)


def suits_features(q: Tensor, v: Tensor) -> bool:
    """For the kernels that are made for narrow queries and keys, which they square."""
    return suits(v, v) and fits_tiles(q, v, widest=128)


def alike(q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> list[Tensor]:
    """In the dtype of v. Under autocast, normalised queries and keys come in fp32."""
    return [x.to(v.dtype) for x in (q, k, v, *others)]


def in_single(state: Tensor | None) -> Tensor | None:
    return None if state is None else state.float()


def options(state: Tensor | None, scale: float | None) -> dict[str, Any]:
    return {"scale": scale, "initial_state": in_single(state), "output_final_state": True}
