"""Gives one module another forward pass, and leaves everything else about it as it is.

The module keeps its class, since programs test types and torch derives classes from them. It gets
no method of its own either, which would stay bound to it in a copy. So it holds a Fusion, and its
class's forward method is wrapped once to look for that. A later patch takes its place.
"""

import functools
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from simmer import _core
from simmer._fuse.skipped import Path, SkippedCode, SkippedModule
from simmer._fuse.swap import Extent, Forward, Swap, Unsuitable

ATTRIBUTE = "_simmer_fusion"

Settings = dict[Path, object]

_originals: dict[Forward, Forward] = {}  # by wrapper


def owner_of(module: nn.Module) -> type[nn.Module]:
    """The class that defines its forward method."""
    return next(each for each in type(module).__mro__ if "forward" in vars(each))


def original_forward(owner: type[nn.Module]) -> Forward:
    forward = vars(owner)["forward"]
    if not isinstance(forward, FunctionType):
        raise Unsuitable("forward is patched")
    return _originals.get(forward, forward)


def _wrap_forward(owner: type[nn.Module]) -> Forward:
    original, attribute = original_forward(owner), ATTRIBUTE
    if owner.forward is not original:
        return owner.forward

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        fusion = getattr(self, attribute, None)
        if fusion is None or fusion.original is not original:
            return original(self, *args, **kwargs)
        return fusion.select(self, kwargs)(self, *args, **kwargs)

    # torch.compile caches by the code object, and patches reach for a method's globals.
    code = forward.__code__.replace()
    wrapper = FunctionType(code, original.__globals__, None, None, forward.__closure__)
    _originals[wrapper] = original
    setattr(owner, attribute, None)
    owner.forward = functools.update_wrapper(wrapper, original)
    return wrapper


@functools.cache
def _forwards(original: Forward, swap: Swap) -> tuple[Forward, ...]:
    """By extent. Layers share them, and so share what torch.compile makes of them."""
    return original, swap.forward(original, Extent.PART), swap.forward(original, Extent.WHOLE)


def _has_function_mode() -> bool:
    return bool(torch._C._len_torch_function_stack()) and any(
        not isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )


class Fusion:
    """A module's swap, and what must stay as it was checked for the swap to serve a call."""

    def __init__(
        self, owner: type[nn.Module], swap: Swap, skipped: dict[str, tuple[type, Settings]]
    ) -> None:
        """`skipped` has the owner and the settings of each of the swap's skipped modules."""
        self._arguments = owner, swap, skipped
        self.swap = swap
        self.original = original_forward(owner)
        self._code = SkippedCode(owner)
        for namespace, name in swap.skipped_functions(self.original):
            self._code.add_name(namespace, name)
        self._modules = [
            (name, SkippedModule(its_owner, original_forward(its_owner), settings))
            for name, (its_owner, settings) in skipped.items()
        ]
        self._wrapper: Forward | None = None
        self._checkpointed: Extent | None = None

    @classmethod
    def of(cls, module: nn.Module, swap: Swap) -> "Fusion":
        skipped: dict[str, tuple[type, Settings]] = {}
        for name in swap.skipped_modules():
            part = getattr(module, name) if name else module
            if not isinstance(part, nn.Module):
                raise Unsuitable(f"its {name} is not a module")
            owner = owner_of(part)
            code = SkippedModule(owner, original_forward(owner), {})
            skipped[name] = owner, code.settings_of(part)
        return cls(owner_of(module), swap, skipped)

    def activate(self) -> "Fusion":
        self._forwards = _forwards(self.original, self.swap)
        self._wrapper = _wrap_forward(self._arguments[0])
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._arguments

    def is_in_effect(self, module: nn.Module) -> bool:
        """Whether a call of the module would come straight here, and find the code unchanged."""
        return type(module).forward is self._wrapper and self._is_unchanged(module)

    def _is_unchanged(self, module: nn.Module) -> bool:
        for name, skipped in self._modules:
            if not (
                skipped.can_skip_call(getattr(module, name, None))
                if name
                else skipped.is_unchanged(module)
            ):
                return False
        return self._code.is_unchanged()

    def select(self, module: nn.Module, kwargs: dict[str, Any]) -> Forward:
        extent = self.swap.extent(module, kwargs) if self._is_unchanged(module) else Extent.NONE
        if not torch.compiler.is_compiling():
            extent = self._as_checkpointed(Extent.NONE if _has_function_mode() else extent)
        return self._forwards[int(extent)]

    def _as_checkpointed(self, extent: Extent) -> Extent:
        """A checkpoint must save the same tensors again, even if hooks have come or gone."""
        may_be_checkpoint = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        if torch._C._current_graph_task_id() == -1:
            self._checkpointed = extent if may_be_checkpoint else None
        elif may_be_checkpoint and self._checkpointed is not None:
            return self._checkpointed
        return extent


def _restore(*arguments: Any) -> Fusion | None:
    """A copy stays unfused if its code has been patched since, or where Simmer stands aside."""
    try:
        return Fusion(*arguments).activate() if _core.is_present else None
    except Unsuitable:
        return None


def fusion_of(module: Any) -> Fusion | None:
    return getattr(module, ATTRIBUTE, None)


def swap_in_effect(module: Any) -> Swap | None:
    fusion = fusion_of(module)
    return fusion.swap if fusion is not None and fusion.is_in_effect(module) else None


class Overlay:
    """Takes a module's place in one call of its own forward pass, with a few members replaced."""

    def __init__(self, module: nn.Module, members: dict[str, Any]) -> None:
        object.__setattr__(self, "_simmer_module", module)
        object.__setattr__(self, "_simmer_members", members)

    def __getattr__(self, name: str) -> Any:
        if name in self._simmer_members:
            return self._simmer_members[name]
        return getattr(self._simmer_module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._simmer_module, name, value)


class CalledAs(Overlay):
    """A child in an overlay, with another function for its calls."""

    def __init__(self, module: nn.Module, function: Forward) -> None:
        super().__init__(module, {"forward": function})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._simmer_members["forward"](*args, **kwargs)
