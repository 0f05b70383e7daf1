"""Runs a reference in fp64, whichever floating dtypes it asks for."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

Result = TypeVar("Result")

_SINGLE = (torch.float32, torch.complex64)
# Eight bits and fewer quantise, which is part of what an op means.
_HALF = (torch.float16, torch.bfloat16, torch.complex32)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


class _InDouble(TorchFunctionMode):
    """Tensors of the `narrow` dtypes come in fp64, be they casts, constants or newly made."""

    def __init__(self, narrow: Collection[torch.dtype]) -> None:
        super().__init__()
        self._narrow = narrow

    def _is_narrow(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype in self._narrow

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value in self._narrow:
            return _wide(value)
        return value.to(_wide(value.dtype)) if self._is_narrow(value) else value

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.view and any(
            isinstance(each, torch.dtype) for each in (*args, *kwargs.values())
        ):
            raise TypeError("the bits of a widened tensor are other bits")
        args, kwargs = tree_map(self._widened, (args, kwargs))
        result = func(*args, **kwargs)
        if not self._is_narrow(result):
            return result
        dtype = _wide(result.dtype)
        if getattr(func, "__name__", "") in (
            "bfloat16",
            "cfloat",
            "chalf",
            "float",
            "half",
            "type",
        ):
            return args[0].to(result.device, dtype)
        # What is left has taken the default dtype: a factory, or arithmetic on integers.
        try:
            if any(isinstance(each, Tensor) for each in tree_leaves((args, kwargs))):
                args, kwargs = tree_map_only(Tensor, Tensor.double, (args, kwargs))
            else:
                kwargs["dtype"] = dtype
            return func(*args, **kwargs).to(dtype)
        except (TypeError, RuntimeError):
            return result.to(dtype)


def in_double(reference: Callable[..., Result], *arguments: Any) -> Result:
    """A reference that needs a dtype, for its bits or for a kernel, keeps it."""
    for narrow in (_SINGLE + _HALF, _SINGLE):
        try:
            with _InDouble(narrow):
                return reference(*arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            continue
    return reference(*arguments)
