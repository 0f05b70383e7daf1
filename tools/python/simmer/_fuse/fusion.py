"""Gives one module another forward pass, and leaves everything else about it as it is.

The module keeps its class, since programs test types and torch derives classes from them. It gets
no method of its own either, which would stay bound to it in a copy. So it holds a Fusion, and its
class's forward method is wrapped once to look for that. A later patch takes its place.
"""

import copy
import functools
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from simmer import _core
from simmer._fuse.decorators import package_of, redecorated, undecorated
from simmer._fuse.placement import route_calls
from simmer._fuse.report import Outcome, Usage, note_trace
from simmer._fuse.skipped import Path, SkippedCode, SkippedModule
from simmer._fuse.swap import Extent, Forward, Plan, Swap, Unsuitable

ATTRIBUTE = "_simmer_fusion"
# What SIMMER_FUSE adds to a model is pickled as None, so that the file loads without Simmer.
AS_NONE = type(None), ()

Settings = dict[Path, object]

_originals: dict[Forward, Forward] = {}  # by wrapper


def owner_of(module: nn.Module) -> type[nn.Module]:
    """The class that defines its forward method."""
    return next(each for each in type(module).__mro__ if "forward" in vars(each))


def original_forward(owner: type[nn.Module]) -> Forward:
    forward = vars(owner)["forward"]
    if not isinstance(forward, FunctionType):
        raise Unsuitable("its forward method is patched")
    return _originals.get(forward, forward)


def is_transformers_own(owner: type[nn.Module]) -> bool:
    return isinstance(vars(owner)["forward"], FunctionType) and (
        package_of(undecorated(original_forward(owner))) == "transformers"
    )


def wrap_forward(owner: type[nn.Module]) -> Forward:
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


def swapped_forward(original: Forward, swap: Swap, extent: Extent) -> Forward:
    if not swap.is_inside_decorators:
        return swap.forward(original, extent)
    return redecorated(original, lambda inner: swap.forward(inner, extent))


@functools.cache
def _forwards(original: Forward, swap: Swap) -> tuple[Forward, ...]:
    """By extent. Layers share them, and so share what torch.compile makes of them."""
    return original, *(
        swapped_forward(original, swap, each) for each in (Extent.PART, Extent.WHOLE)
    )


def _has_function_mode() -> bool:
    return bool(torch._C._len_torch_function_stack()) and any(
        not isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )


def is_exporting() -> bool:
    """Whether a graph is being recorded for another process, which may have no Simmer."""
    # The torches that have this flag take is_exporting() to be true under torch.compile.
    exports = getattr(torch.compiler, "_is_exporting_flag", None)
    if exports is None:
        exports = torch.compiler.is_exporting()
    return exports or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def _skipped_module(name: str, owner: type[nn.Module], settings: Settings) -> SkippedModule:
    """A child's call is skipped with its decorators."""
    forward = original_forward(owner)
    return SkippedModule(owner, forward if name else undecorated(forward), settings)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _note_trace(op: str, lesser_op: str, reason: str) -> bool:
    note_trace(op, Outcome(lesser_op, reason) if reason else None)
    return True


class Fusion:
    """A module's swap, and what must stay as it was checked for the swap to serve a call."""

    def __init__(
        self,
        owner: type[nn.Module],
        swap: Swap,
        skipped: dict[str, tuple[type, Settings]],
        is_automatic: bool = False,
    ) -> None:
        """`skipped` has the owner and the settings of each of the swap's skipped modules."""
        self._arguments = owner, swap, skipped, is_automatic
        self.swap, self.is_automatic = swap, is_automatic
        self.usage = Usage(swap.op, swap.if_unreached)
        self.original = original_forward(owner)
        self._code = SkippedCode(owner)
        for namespace, name in swap.skipped_functions(undecorated(self.original)):
            self._code.add_name(namespace, name)
        self._modules = [
            (name, _skipped_module(name, its_owner, settings))
            for name, (its_owner, settings) in skipped.items()
        ]
        self._wrapper: Forward | None = None
        self._checkpointed: Extent | None = None

    @classmethod
    def of(cls, module: nn.Module, swap: Swap, is_automatic: bool) -> "Fusion":
        skipped: dict[str, tuple[type, Settings]] = {}
        for name in swap.skipped_modules():
            part = getattr(module, name) if name else module
            if not isinstance(part, nn.Module):
                raise Unsuitable(f"its {name} is not a module")
            owner = owner_of(part)
            skipped[name] = owner, _skipped_module(name, owner, {}).settings_of(part)
        return cls(owner_of(module), swap, skipped, is_automatic)

    def activate(self) -> "Fusion":
        self._forwards = _forwards(self.original, self.swap)
        self._wrapper = wrap_forward(self._arguments[0])
        return self

    def attach_to(self, module: nn.Module) -> None:
        if (earlier := fusion_of(module)) is not None and earlier.swap == self.swap:
            self.usage, self._checkpointed = earlier.usage, earlier._checkpointed
        vars(module)[ATTRIBUTE] = self.activate()
        plan = self._plan(module, None)
        if not route_calls(module, self.original, self._arguments[0].forward):
            plan = Extent.NONE, "its forward method has been replaced; call simmer.fuse before that"
        self.usage.forecast = self._outcome(plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return AS_NONE if self.is_automatic else (_restore, self._arguments)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fusion | None":
        return _restore(*copy.deepcopy(self._arguments, memo))

    def is_in_effect(self, module: nn.Module) -> bool:
        """Whether a call of the module would come straight here, and find the code unchanged."""
        return type(module).forward is self._wrapper and not self._change(module)

    def _change(self, module: nn.Module) -> str:
        """What differs from the check, if anything."""
        for name, skipped in self._modules:
            if name and not skipped.can_skip_call(getattr(module, name, None)):
                return f"its {name} has a hook, or has been changed"
            if not name and not skipped.is_unchanged(module):
                return "its code or its settings have been changed"
        return "" if self._code.is_unchanged() else "a function that it calls has been patched"

    def _plan(self, module: nn.Module, kwargs: dict[str, Any] | None) -> Plan:
        change = self._change(module)
        return (Extent.NONE, change) if change else self.swap.plan(module, kwargs)

    def select(self, module: nn.Module, kwargs: dict[str, Any]) -> Forward:
        if self.is_automatic and is_exporting():
            return self.original
        is_compiling = torch.compiler.is_compiling()
        if not is_compiling and _has_function_mode():
            plan = Extent.NONE, "runs under a TorchFunctionMode"
        else:
            plan = self._plan(module, kwargs)
        self.note(module, plan)
        return self._forwards[int(plan[0] if is_compiling else self._as_checkpointed(plan[0]))]

    def _outcome(self, plan: Plan) -> Outcome:
        extent, reason = plan
        if not reason:
            return Outcome(self.swap.op)
        return Outcome(self.swap.lesser_op if extent == Extent.PART else "", reason)

    def note(self, module: nn.Module, plan: Plan) -> None:
        if not torch.compiler.is_compiling():
            self.usage.note(self._outcome(plan), module.training and torch.is_grad_enabled())
        else:
            lesser_op = self.swap.lesser_op if plan[0] == Extent.PART else ""
            _note_trace(self.swap.op, lesser_op, plan[1])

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
    fusion = getattr(module, ATTRIBUTE, None)
    return fusion if isinstance(fusion, Fusion) else None


def note(module: Any, extent: Extent, reason: str = "") -> None:
    """For a swap that learns only from the tensors how much of a call it serves."""
    if (fusion := fusion_of(module)) is not None:
        fusion.note(module, (extent, reason))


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
