"""The rotary position embedding inside an attention module."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from simmer import ops
from simmer._fuse.check import WIDTH, compare, random_rows
from simmer._fuse.decorators import copy_of, refuse_decorator, undecorated
from simmer._fuse.fusion import note, original_forward, owner_of
from simmer._fuse.skipped import module_of, paths_read
from simmer._fuse.swap import (
    NOT_PLAIN,
    Extent,
    Forward,
    Plan,
    Swap,
    Unsuitable,
    are_plain,
    is_watched,
)

FUNCTION = "apply_rotary_pos_emb"
# Under autocast these round q and k to its dtype before they use them.
ROUNDING_ATTENTIONS = ("eager", "sdpa", "flash_attention_2", "flash_attention_3")
CACHE_NAMES = ("cache", "past_key_values", "past_key_value")  # by the version of transformers
TAKEN = "its rotation has a hook, or a kernel from the Hub"


def _is_taken(function: object) -> bool:
    """The package `kernels` makes a module of a function, which can be hooked or replaced."""
    return isinstance(function, nn.Module) and is_watched(function)


def _covers(*args: Any, **kwargs: Any) -> bool:
    if len(args) != 4 or kwargs or not are_plain(*args):
        return False
    q, _, cos, _ = args
    return bool(q.dim() == 4 and cos.dim() == 3 and cos.shape[-1] == q.shape[-1] and not q.is_meta)


def _fused_rotation(home: Any, promotes: bool, extent: Extent) -> Forward:
    def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        if promotes and not (extent == Extent.WHOLE and torch.is_autocast_enabled(x.device.type)):
            x = x.to(torch.promote_types(x.dtype, cos.dtype))
        return ops.rope(x, cos, sin)

    def rotate(*args: Any, **kwargs: Any) -> Any:
        theirs = getattr(home, FUNCTION)
        if _is_taken(theirs) or not _covers(*args, **kwargs):
            if not torch.compiler.is_compiling():
                attention = sys._getframe(1).f_locals.get("self")  # it is no argument
                note(attention, Extent.NONE, TAKEN if _is_taken(theirs) else NOT_PLAIN)
            return theirs(*args, **kwargs)
        q, k, cos, sin = args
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
        refuse_decorator(original)
        if (True, (FUNCTION,)) not in paths_read(original):
            raise Unsuitable(f"has no rotary embedding, or not by {FUNCTION}")
        return [(module_of(original), FUNCTION)]

    def plan(self, module: Any, kwargs: dict[str, Any] | None) -> Plan:
        """A cache would show the dtype of k."""
        for function in getattr(module, "_kernel_funcs", {}).values():
            if _is_taken(function):
                return Extent.NONE, TAKEN
        attention = getattr(getattr(module, "config", None), "_attn_implementation", None)
        caches = [kwargs[name] for name in CACHE_NAMES if kwargs and name in kwargs]
        has_cache = not caches or any(cache is not None for cache in caches)
        narrows = not has_cache and attention in ROUNDING_ATTENTIONS
        return Extent.WHOLE if narrows else Extent.PART, ""

    def forward(self, original: Forward, extent: Extent) -> Forward:
        ours = _publish_rotation(module_of(original), self.promotes, extent)
        names = tuple(ours if name == FUNCTION else name for name in original.__code__.co_names)
        return copy_of(original, code=original.__code__.replace(co_names=names))

    def check(self, module: nn.Module) -> None:
        config = getattr(module, "config", None)
        settings = getattr(config, "rope_parameters", None) or getattr(config, "__dict__", {})
        if settings.get("partial_rotary_factor") not in (None, 1):
            raise Unsuitable("rotates only a part of each head")
        original = undecorated(original_forward(owner_of(module)))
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
