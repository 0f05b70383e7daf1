"""What the calls of FlashAttention share."""

from typing import Any

from torch import Tensor

from simmer._backends._packages import FLASH_ATTN, FLASH_ATTN_4
from simmer.ops._operands import has_int32_offsets

#: Each package, with its module.
VERSIONS = (FLASH_ATTN, "flash_attn_interface"), (FLASH_ATTN_4, "cute.interface")


def suits_flash(q: Tensor, k: Tensor, v: Tensor) -> bool:
    def is_aligned(x: Tensor) -> bool:
        *outer, last = x.stride()
        return last == 1 and x.storage_offset() == 0 and all(n > 0 and n % 8 == 0 for n in outer)

    return (
        v.element_size() == 2
        and q.shape[-1] == v.shape[-1] <= 256
        and q.shape[-1] % 8 == 0
        and has_int32_offsets(q)
        and all(map(is_aligned, (q, k, v)))
    )


def first(results: Any) -> Any:
    return results if isinstance(results, Tensor) else results[0]
