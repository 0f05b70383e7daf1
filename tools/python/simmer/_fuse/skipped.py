"""Tells whether the code that a swap stands in for would still do what it did in the check.

Python looks up a function's globals and attributes at each call, so a program can patch any of
them at any time. The bytecode says which they are.
"""

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from simmer._fuse.decorators import enclosed, package_of, refuse_decorator
from simmer._fuse.swap import Forward, Unsuitable, is_overridden, is_watched

Path = tuple[str, ...]

_SCALARS = (bool, int, float, str, type(None))
# transformers wraps its rotation in a class of `kernels`, where that package is installed.
_LIBRARIES = ("builtins", "torch", "transformers", "kernels")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_ATTR", "STORE_GLOBAL")


@functools.lru_cache(maxsize=256)
def _steps(code: CodeType) -> list[dis.Instruction]:
    """A model may have thousands of modules of one class."""
    return list(dis.get_instructions(code))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def paths_read(function: Forward) -> list[tuple[bool, Path]]:
    """Each variable that the function loads, with the attributes after it; true for a global."""
    paths: list[tuple[bool, list[str]]] = []
    for code in _codes(function.__code__):
        is_open = False
        for step in _steps(code):
            if step.opname in _ATTRIBUTE_LOADS and is_open:
                paths[-1][1].append(step.argval)
            elif "LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_GLOBAL"):
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                paths += [(step.opname == "LOAD_GLOBAL", [name]) for name in names]
                is_open = True
            elif step.opname != "EXTENDED_ARG":
                is_open = False
    return [(is_global, tuple(path)) for is_global, path in paths]


def paths_from_self(method: Forward) -> list[Path]:
    """An empty one stands for a use of the object itself."""
    own = method.__code__.co_varnames[:1]
    return [path[1:] for is_global, path in paths_read(method) if not is_global and path[:1] == own]


def module_of(function: Forward) -> ModuleType:
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    if module is None or vars(module) is not function.__globals__:
        raise Unsuitable(f"{function.__name__} belongs to no Python module")
    return module


class SkippedCode:
    """The names by which some functions are found, and those that they look up in turn."""

    def __init__(self, owner: type) -> None:
        self._packages = (*_LIBRARIES, owner.__module__.partition(".")[0])
        self._bindings: list[tuple[object, str, object]] = []

    def is_unchanged(self) -> bool:
        for namespace, name, value in self._bindings:
            if getattr(namespace, name, None) is not value:
                return False
        return True

    def add_name(self, namespace: object, name: str) -> object:
        value = getattr(namespace, name, None)
        if any(namespace is known and name == key for known, key, _ in self._bindings):
            return value
        self._bindings.append((namespace, name, value))
        if isinstance(value, list | dict | set):
            raise Unsuitable(f"keeps state in {name}")
        if callable(value) and not isinstance(value, type):
            self._refuse_patch(value, name)
        # torch's functions hand their work to its operators.
        if isinstance(value, FunctionType) and (
            package_of(value) != "torch" or isinstance(namespace, type)
        ):
            self.add_function(value)
        elif isinstance(value, nn.Module) and hasattr(value, "kernel_layer_name"):
            for inner in enclosed(type(value).forward):
                if isinstance(inner, FunctionType):
                    self.add_function(inner)
        return value

    def add_function(self, function: Forward) -> None:
        self._refuse_patch(function, function.__name__)
        for code in _codes(function.__code__):
            if any(step.opname in _STORES for step in _steps(code)):
                raise Unsuitable(f"keeps state in {function.__name__}")
            if "super" in code.co_names:
                raise Unsuitable("builds on the code of its base class")
        for is_global, path in paths_read(function):
            if is_global and path[0] in function.__globals__:
                value: object = module_of(function)
                for name in path:
                    if isinstance(value, ModuleType):
                        value = self.add_name(value, name)
        if isinstance(inner := getattr(function, "__wrapped__", None), FunctionType):
            self.add_function(inner)

    def _refuse_patch(self, function: object, name: str) -> None:
        """A patch is there to be run, even if it computes the same."""
        if package_of(function) not in self._packages:
            raise Unsuitable(f"{name} is patched")


def _resolve(value: object, path: Path) -> object:
    for name in path:
        value = getattr(value, name, None)
    return value


class SkippedModule:
    """The methods that a module's forward pass calls, and the settings that they read."""

    def __init__(self, owner: type, forward: Forward, settings: dict[Path, object]) -> None:
        self.forward = forward
        self._code = SkippedCode(owner)
        self._methods = {"forward": forward}
        self._paths: list[Path] = []
        self._add_method(owner, forward)
        del self._methods["forward"]
        self._settings = list(settings.items())

    def _add_method(self, owner: type, method: Forward) -> None:
        refuse_decorator(method)
        self._code.add_function(method)
        # A string may be a name for getattr.
        words = [each for each in method.__code__.co_consts if isinstance(each, str)]
        for path in [*paths_from_self(method), *((w,) for w in words if w.isidentifier())]:
            member = getattr(owner, path[0], None) if path else None
            if not isinstance(member, FunctionType):
                self._paths.append(path)
            elif path[0] not in self._methods:
                self._methods[path[0]] = member
                self._add_method(owner, member)

    def settings_of(self, module: nn.Module) -> dict[Path, object]:
        """As the check has them. Weights and children are none: a swap uses the real ones."""
        settings: dict[Path, object] = {}
        for path in self._paths:
            if not path or path[0] in module._modules.get("parametrizations", ()):  # type: ignore[operator]
                continue
            for length in range(1, len(path) + 1):
                value = True if path == ("training",) else _resolve(module, path[:length])
                if isinstance(value, Tensor | nn.Module):
                    break
                if isinstance(value, list | dict | set):
                    raise Unsuitable(f"keeps state in {path[length - 1]}")
                if isinstance(value, _SCALARS) or length == len(path):
                    settings[path[:length]] = value
                    break
        return settings

    def is_unchanged(self, module: Any) -> bool:
        for name, method in self._methods.items():
            if getattr(type(module), name, None) is not method or is_overridden(module, name):
                return False
        for path, value in self._settings:
            found = _resolve(module, path)
            if not (found == value if isinstance(found, _SCALARS) else found is value):
                return False
        return self._code.is_unchanged()

    def can_skip_call(self, module: Any) -> bool:
        return (
            isinstance(module, nn.Module)
            and getattr(type(module), "forward", None) is self.forward
            and not is_watched(module)
            and self.is_unchanged(module)
        )
