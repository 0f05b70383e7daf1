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

if TYPE_CHECKING:
    from simmer.ops._define import CatalogueOp
    from simmer.ops.activations.bias_gelu import bias_gelu as bias_gelu
    from simmer.ops.activations.geglu import geglu as geglu
    from simmer.ops.activations.swiglu import swiglu as swiglu
    from simmer.ops.linear_attention.gated_delta_rule import gated_delta_rule as gated_delta_rule
    from simmer.ops.linear_attention.gla import gla as gla
    from simmer.ops.losses.cross_entropy import cross_entropy as cross_entropy
    from simmer.ops.losses.linear_cross_entropy import linear_cross_entropy as linear_cross_entropy
    from simmer.ops.norms.add_rms_norm import add_rms_norm as add_rms_norm
    from simmer.ops.norms.rms_norm import rms_norm as rms_norm
    from simmer.ops.positional.rope import rope as rope


def __getattr__(name: str) -> "CatalogueOp[Any]":
    if name == "__all__":
        return __dir__()  # type: ignore[return-value]
    if name not in _catalogue.families():
        raise AttributeError(f"module 'simmer.ops' has no attribute '{name}'")
    op: CatalogueOp[Any] = _catalogue.load(name)
    globals()[name] = op
    return op


def __dir__() -> list[str]:
    return sorted(_catalogue.families())
