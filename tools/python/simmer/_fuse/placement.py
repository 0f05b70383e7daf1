"""The hooks by which accelerate and FSDP2 bring weights and inputs together.

Unlike other hooks they read no values, so a swap can stand in for them or run inside them.
torch.compile cannot trace these tests, and takes such hooks for any others.
"""

import functools
from types import MethodType
from typing import Any

import torch
from torch import nn

from simmer._fuse.swap import Forward, has_global_hooks, has_hooks, is_overridden, is_watched


def _next_forward(module: nn.Module) -> str:
    """The attribute that a call goes to, after accelerate's hook if there is one."""
    forward = vars(module).get("forward")
    is_hook = (
        isinstance(forward, functools.partial) and forward.func.__module__ == "accelerate.hooks"
    )
    return "_old_forward" if is_hook else "forward"


def _is_bound(method: object, module: nn.Module, *functions: Forward) -> bool:
    return (
        isinstance(method, MethodType)
        and method.__self__ is module
        and method.__func__ in functions
    )


def route_calls(module: nn.Module, original: Forward, wrapper: Forward) -> bool:
    """Whether calls now surely reach the class's wrapper. A method bound earlier would miss it."""
    name = _next_forward(module)
    if _is_bound(vars(module).get(name), module, original, wrapper):
        vars(module)[name] = MethodType(wrapper, module)
        return True
    return "forward" not in vars(module)


def is_offloaded(module: nn.Module) -> bool:
    hook = getattr(module, "_hf_hook", None)
    return any(getattr(each, "offload", False) for each in getattr(hook, "hooks", [hook]))


def is_intercepted(module: Any) -> bool:
    """Whether a call does more than run the class's code, on the device of the module's weights."""
    if not is_watched(module):
        return False
    if torch.compiler.is_compiling() or has_hooks(module) or _next_forward(module) == "forward":
        return True
    hook = module._hf_hook
    return (
        (type(hook).__module__, type(hook).__name__) != ("accelerate.hooks", "AlignDevicesHook")
        or hook.offload
        or hook.io_same_device
        or hook.no_grad
        or not _is_bound(module._old_forward, module, type(module).forward)
    )


def is_fsdps(hook: Any) -> bool:
    module = getattr(getattr(hook, "func", hook), "__module__", None) or ""
    return module.startswith("torch.distributed.fsdp.")


def is_sharded_linear(module: Any) -> bool:
    """Whether it was given to `fully_shard`, alone or in a group, and is otherwise untouched."""
    if type(module) is nn.Linear or torch.compiler.is_compiling():
        return False
    bases = type(module).__bases__
    return (
        [base.__name__ for base in bases] == ["FSDPModule", "Linear"]
        and bases[1] is nn.Linear
        and all(
            map(is_fsdps, [*module._forward_pre_hooks.values(), *module._forward_hooks.values()])
        )
        and not (module._backward_pre_hooks or module._backward_hooks or has_global_hooks())
        and not is_overridden(module, "forward")
    )
