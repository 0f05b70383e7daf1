"""FlashAttention for `scaled_dot_product_attention`, and what the catalogue's calls of it share."""

from typing import Any

from torch import Tensor

from simmer._backends._packages import FLASH_ATTN, FLASH_ATTN_4
from simmer._backends._passes import add

#: Each package, with its module.
VERSIONS = (FLASH_ATTN, "flash_attn_interface"), (FLASH_ATTN_4, "cute.interface")
BATCHED = "flash_attn_func(q, k, v, softmax_scale=, causal=)"


def suits_flash(q: Tensor, k: Tensor, v: Tensor) -> bool:
    def is_aligned(x: Tensor) -> bool:
        *outer, last = x.stride()
        return last == 1 and x.storage_offset() == 0 and all(n > 0 and n % 8 == 0 for n in outer)

    return (
        v.element_size() == 2
        and q.shape[-1] == v.shape[-1] <= 256
        and q.shape[-1] % 8 == 0
        and 0 < q.numel() < 1 << 31
        and all(map(is_aligned, (q, k, v)))
    )


def first(results: Any) -> Any:
    return results if isinstance(results, Tensor) else results[0]


def _attention(kernel: Any, *arguments: Any) -> Any:
    q, k, v, _mask, _dropout, causal, scale, _groups = arguments
    by_step = (each.transpose(1, 2) for each in (q, k, v))
    return first(kernel(*by_step, softmax_scale=scale, causal=causal)).transpose(1, 2)


def _takes(q: Tensor, k: Tensor, v: Tensor, mask: Any, _: float, causal: bool, *_rest: Any) -> bool:
    """Its causal mask ends at the last key, and torch's begins at the first."""
    return (
        mask is None
        and q.dim() == 4
        and q.transpose(1, 2).is_contiguous()  # as its result is, which must have stock's layout
        and (not causal or q.shape[2] == k.shape[2])
        and suits_flash(q, k, v)
    )


for package, module in VERSIONS:
    add(package, "scaled_dot_product_attention", f"{module}:{BATCHED}", _attention, _takes)
