"""Ops that are defined by a plain reference, and served by whatever is validated and fastest.

Each is differentiable, follows autocast, and works under torch.compile. A bad argument raises a
TypeError, a ValueError or an IndexError that names it. With `implementation`, that one serves both
passes of the call or raises an error. docs/ops/catalogue.md lists the ops.

An op is the file of its name in one of this package's folders, and is loaded on first use.
"""

from typing import TYPE_CHECKING, Any

from simmer import _catalogue
from simmer.ops._native import Approximation as Approximation
from simmer.ops._native import Reduction as Reduction
from simmer.ops._native import add_rms_norm as add_rms_norm
from simmer.ops._native import bias_gelu as bias_gelu
from simmer.ops._native import cross_entropy as cross_entropy
from simmer.ops._native import geglu as geglu
from simmer.ops._native import linear_cross_entropy as linear_cross_entropy
from simmer.ops._native import rms_norm as rms_norm
from simmer.ops._native import rope as rope
from simmer.ops._native import swiglu as swiglu

if TYPE_CHECKING:
    from simmer.ops._define import CatalogueOp


def __getattr__(name: str) -> "CatalogueOp[Any]":
    if name == "__all__":
        return __dir__()  # type: ignore[return-value]
    if name not in _catalogue.families():
        raise AttributeError(f"module 'simmer.ops' has no attribute '{name}'")
    op: CatalogueOp[Any] = _catalogue.load(name)
    globals()[name] = op
    return op


def __dir__() -> list[str]:
    from simmer.ops._native import __all__ as native

    return sorted({*native, *_catalogue.families()})
