"""The dtype of an op's products, and checks of operands that a package's kernel does not make."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from simmer._backends._packages import Package

#: For the kernels that torch has for some dtypes and sizes only.
TORCH = Package("torch", "torch", "torch", "2.11.0", deterministic=False)


def _has_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def product_dtype(x: Tensor) -> torch.dtype:
    """Autocast's where that is on, and else that of x."""
    is_cast = _has_autocast(x) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype


def alike(x: Tensor, *others: Tensor | None) -> list[Any]:
    """All in the `product_dtype` of x."""
    dtype = product_dtype(x)
    return [None if each is None else each.to(dtype) for each in (x, *others)]


def without_autocast(x: Tensor) -> Any:
    if _has_autocast(x):
        return torch.autocast(x.device.type, enabled=False)
    return contextlib.nullcontext()


@functools.cache
def _has_hopper() -> bool:
    gpus = range(torch.cuda.device_count())
    return any(torch.cuda.get_device_capability(gpu)[0] == 9 for gpu in gpus)


def has_wide_heads(*tensors: Tensor) -> bool:
    """Wide enough for products in Triton's kernels.

    On Hopper, narrower ones have given wrong results, and a fault that ends the CUDA context.
    """
    return all(each.shape[-1] >= 64 for each in tensors) or not _has_hopper()


def require(holds: Tensor, op: str, expected: str) -> None:
    """On a GPU this does not wait, and fails as an index out of range does in torch."""
    if not torch._C._are_functorch_transforms_active():  # vmap has no rule for it
        torch._assert_async(holds.all(), f"simmer::{op}: expected {expected}")


def require_within(values: Tensor, least: int, most: int, op: str, name: str) -> None:
    if values.numel() > 0:
        low, high = values.aminmax()
        require((low >= least) & (high <= most), op, f"{name} to be in range")


def has_int32_offsets(*tensors: Tensor) -> bool:
    """Also false for an empty tensor."""
    return all(0 < each.numel() < 1 << 31 for each in tensors)


def is_aligned(*tensors: Tensor) -> bool:
    """Whether they are contiguous, and each row starts at a multiple of 16 bytes."""
    return all(
        each.is_contiguous() and each.storage_offset() == 0 and each.shape[-1] % 8 == 0
        for each in tensors
    )


def is_not_double(*tensors: Tensor | None) -> bool:
    """The packages compute in fp32 at most."""
    return all(each is None or each.dtype != torch.float64 for each in tensors)


def is_being_captured(x: Tensor) -> bool:
    """Then a kernel that waits for the GPU would break the job's CUDA graph."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()
