"""The rotary position embedding inside an attention module."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from simmer import ops
from simmer._fuse.check import WIDTH, compare, random_rows
from simmer._fuse.fusion import original_forward, owner_of
from simmer._fuse.skipped import module_of, paths_read
from simmer._fuse.swap import Extent, Forward, Swap, Unsuitable, are_plain

FUNCTION = "apply_rotary_pos_emb"
# Under autocast these round q and k to its dtype before they use them.
ROUNDING_ATTENTIONS = ("eager", "sdpa", "flash_attention_2", "flash_attention_3")


def _fused_rotation(home: Any, promotes: bool, extent: Extent) -> Forward:
    def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        if promotes and not (extent == Extent.WHOLE and torch.is_autocast_enabled(x.device.type)):
            x = x.to(torch.promote_types(x.dtype, cos.dtype))
        return ops.rope(x, cos, sin)

    def rotate(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 4 or kwargs or not are_plain(*args):
            return getattr(home, FUNCTION)(*args, **kwargs)
        q, k, cos, sin = args
        if q.dim() != 4 or cos.dim() != 3 or cos.shape[-1] != q.shape[-1] or q.is_meta:
            return getattr(home, FUNCTION)(*args)
        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        return turned(q, cos, sin), turned(k, cos, sin)

    return rotate


@functools.cache
def _publish_rotation(home: Any, promotes: bool, extent: Extent) -> str:
    """Returns its name among the globals of `home`."""
    name = f"_simmer_rotation_{int(promotes)}_{int(extent)}"
    setattr(home, name, _fused_rotation(home, promotes, extent))
    return name


@dataclass(frozen=True)
class Rotary(Swap):
    """The module's own code runs, with its own globals, and calls one function by another name.

    Patching that function where it is defined would change every other model of the process too.
    """

    promotes: bool  # q and k to the dtype of the angles, as Llama does

    @property
    def op(self) -> str:
        return "rope"

    def skipped_functions(self, original: Forward) -> Sequence[tuple[object, str]]:
        if (True, (FUNCTION,)) not in paths_read(original):
            raise Unsuitable(f"does not call {FUNCTION}")
        return [(module_of(original), FUNCTION)]

    def extent(self, module: Any, kwargs: dict[str, Any]) -> Extent:
        """A cache would show the dtype of k."""
        attention = getattr(getattr(module, "config", None), "_attn_implementation", None)
        has_cache = kwargs.get("past_key_values", True) is not None
        return Extent.PART if has_cache or attention not in ROUNDING_ATTENTIONS else Extent.WHOLE

    def forward(self, original: Forward, extent: Extent) -> Forward:
        ours = _publish_rotation(module_of(original), self.promotes, extent)
        names = tuple(ours if name == FUNCTION else name for name in original.__code__.co_names)
        code = original.__code__.replace(co_names=names)
        forward = FunctionType(
            code, original.__globals__, None, original.__defaults__, original.__closure__
        )
        forward.__kwdefaults__ = original.__kwdefaults__
        return forward

    def check(self, module: nn.Module) -> None:
        settings = getattr(getattr(module, "config", None), "rope_parameters", None) or {}
        if settings.get("partial_rotary_factor", 1) != 1:
            raise Unsuitable("rotates only a part of each head")
        original = original_forward(owner_of(module))
        if any(FUNCTION in path[1:] for _, path in paths_read(original)):
            raise Unsuitable(f"has an attribute named {FUNCTION} too")
        home = module_of(original)
        theirs = getattr(home, FUNCTION)
        ours = _fused_rotation(home, self.promotes, Extent.PART)
        cos, sin = torch.randn(2, 2, 5, WIDTH, dtype=torch.float64)
        # The dtypes differ, so that the results' show which they follow.
        compare(
            lambda q, k: theirs(q, k, cos, sin),
            lambda q, k: ours(q, k, cos, sin),
            random_rows(2, 4, 5, WIDTH).float(),
            random_rows(2, 2, 5, WIDTH).float(),
        )


ROTARY_SWAPS = (Rotary(True), Rotary(False))
