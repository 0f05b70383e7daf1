"""A digest that changes when a function, a helper that it calls, or a package that it uses does."""

import builtins
import collections
import dis
import enum
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

_PLAIN = (type(None), int, float, complex, str, bytes, enum.Enum, torch.dtype, types.EllipsisType)
# Where the wrappers of Python, torch and Triton keep what the user gave them.
_WRAPPED = (
    *("__wrapped__", "fn", "_init_fn", "_backend_fns", "_backward_fn"),
    *("configs", "kwargs", "num_warps", "num_stages", "value", "values"),
)
_IMPORT = re.compile(r"^[ \t]*(?:from ([\w.]+) import|import ([\w., ]+))", re.MULTILINE)


def fingerprint(*things: Any, has_requirement: bool = False) -> str:
    """With `has_requirement`, the caller adds the version of the package that they import."""
    walker = _Walker(searches_for_versions=not has_requirement)
    for thing in things:
        walker.add(thing, is_root=True)
    return walker.finish()


def _is_installed(name: str, file: str | None) -> bool:
    if name.partition(".")[0] in ("simmer", "torch", *sys.stdlib_module_names):
        return True
    return file is not None and (
        not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    )


def _file_of(module_name: str) -> str | None:
    file: str | None = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return file


@functools.cache
def _distributions() -> Any:
    return importlib.metadata.packages_distributions()


@functools.cache
def _version_of(package: str, searches: bool) -> str:
    if package == "__main__" or package in sys.stdlib_module_names:
        return ""
    try:
        return importlib.metadata.version(package)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        # Slow: it reads every distribution's list of files.
        names = _distributions().get(package, []) if searches else []
        return " ".join(sorted({importlib.metadata.version(name) for name in names}))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _operands(code: types.CodeType, operation: str) -> list[str]:
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname == operation})


class _Walker:
    """Follows the user's code by what it names, so an edit elsewhere in a file changes nothing."""

    def __init__(self, searches_for_versions: bool) -> None:
        self._digest = hashlib.sha256()
        # Not by recursion, since a large package reaches deeper than Python's stack.
        self._waiting: collections.deque[Callable[[], None]] = collections.deque()
        self._searches_for_versions = searches_for_versions
        self._seen: dict[Any, Any] = {}

    def finish(self) -> str:
        while self._waiting:
            self._waiting.popleft()()
        return self._digest.hexdigest()[:16]

    def _note(self, *words: object) -> None:
        self._digest.update(repr(words).encode())

    def _is_new(self, key: object, keep_alive: object = None) -> bool:
        is_new = key not in self._seen
        self._seen.setdefault(key, keep_alive)
        return is_new

    def add(self, thing: Any, names: tuple[str, ...] = (), is_root: bool = False) -> None:
        """`names` are those by which the code at hand may reach into a module."""
        if isinstance(thing, _PLAIN):
            self._note(thing)
        elif isinstance(thing, types.ModuleType):
            if self._is_new((id(thing), names), thing):
                self._waiting.append(functools.partial(self._add_module, thing, names))
        elif isinstance(thing, set | frozenset):
            self._note(sorted(repr(each) for each in thing if isinstance(each, _PLAIN)))
        elif isinstance(thing, tuple):
            for each in thing:
                self.add(each, names)
        elif self._is_new(id(thing), thing):
            self._waiting.append(functools.partial(self._add_object, thing, is_root))

    def _add_object(self, thing: Any, is_root: bool) -> None:
        if isinstance(thing, types.FunctionType):
            self._add_function(thing, is_root)
        elif isinstance(thing, list | dict):
            self.add(tuple(thing.items() if isinstance(thing, dict) else thing))
        elif isinstance(thing, types.MethodType):
            self.add((thing.__func__, thing.__self__))
        elif isinstance(thing, types.BuiltinFunctionType):
            # Function.apply is such a one in older versions of torch.
            self.add((thing.__name__, thing.__self__, sys.modules.get(thing.__module__ or "")))
        elif isinstance(thing, staticmethod | classmethod):
            self.add(thing.__func__)
        elif isinstance(thing, property):
            self.add(thing.fget)
        elif isinstance(thing, functools.partial):
            self.add((thing.func, thing.args, thing.keywords))
        elif isinstance(thing, torch.Tensor):
            self._note(thing.dtype, thing.shape)
        elif isinstance(thing, type):
            self._note(thing.__qualname__)
            if not self._add_if_installed(thing.__module__):
                members = {
                    key: each for key, each in vars(thing).items() if key != "__firstlineno__"
                }
                self.add((thing.__bases__, members))
        else:
            self.add(type(thing))
            fields = getattr(thing, "__dict__", {})
            if _is_installed(type(thing).__module__, _file_of(type(thing).__module__)):
                fields = {name: fields[name] for name in _WRAPPED if name in fields}
            self.add(tuple(fields.items()))

    def _add_if_installed(self, module_name: str) -> bool:
        package, file = module_name.partition(".")[0], _file_of(module_name)
        is_installed = _is_installed(module_name, file)
        searches = is_installed and self._searches_for_versions and package != "simmer"
        self._note(_version_of(package, searches))
        return is_installed

    def _add_module(self, module: types.ModuleType, names: tuple[str, ...]) -> None:
        members = vars(module)
        if self._add_if_installed(module.__name__):
            return
        if (file := members.get("__file__")) and not file.endswith(".py"):
            self._add_file(Path(file))
        self.add(tuple((name, members[name]) for name in names if name in members), names)

    def _add_function(self, function: types.FunctionType, is_root: bool) -> None:
        self._note(function.__qualname__)
        self.add(vars(function).get("__wrapped__"), is_root=is_root)
        module_name = function.__globals__.get("__name__", "__main__")
        cells = []
        is_complete = True
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:
                is_complete = False
        if self._add_if_installed(module_name):
            if (file := _file_of(module_name)) is not None:
                self._add_file(Path(file), follows_imports=False)
            if not is_root:
                self.add(tuple(each for each in cells if isinstance(each, types.FunctionType)))
                return

        code = function.__code__
        for each in _nested(code):
            self._note(each.co_code, each.co_names)
            self.add(tuple(c for c in each.co_consts if not isinstance(c, types.CodeType)))
        names = tuple(sorted({name for each in _nested(code) for name in each.co_names}))
        self.add((function.__defaults__, function.__kwdefaults__, *cells), names)
        for name in _operands(code, "LOAD_GLOBAL"):
            if name in function.__globals__:
                self.add(function.__globals__[name], names)
            elif not hasattr(builtins, name):
                is_complete = False
        self._add_imports(_operands(code, "IMPORT_NAME"), module_name)
        if not is_complete:  # it calls something that is defined further down
            self._add_file(Path(code.co_filename))

    def _add_imports(self, modules: Iterable[str], importer: str) -> None:
        """Imports nothing: a backend's package may take seconds to load."""
        for name in modules:
            # What cannot be found may be a relative import.
            for package in (name.partition(".")[0], importer.partition(".")[0]):
                if package not in ("", "__main__") and self._add_package(package):
                    break

    def _add_package(self, package: str) -> bool:
        try:
            spec = importlib.util.find_spec(package)
        except (ImportError, ValueError):
            spec = None
        if spec is None:
            return False
        if self._is_new(package):
            self._waiting.append(functools.partial(self._add_found_package, spec))
        return True

    def _add_found_package(self, spec: importlib.machinery.ModuleSpec) -> None:
        folders = list(spec.submodule_search_locations or ())
        if _is_installed(spec.name, spec.origin or next(iter(folders), None)):
            self._note(
                _version_of(spec.name, self._searches_for_versions and spec.name != "simmer")
            )
        elif folders:
            self._note(_version_of(spec.name, False))
            for file in sorted(file for folder in folders for file in Path(folder).rglob("*")):
                if file.suffix in (".py", ".so"):
                    self._add_file(file)
        elif spec.origin is not None:
            self._add_file(Path(spec.origin))

    def _add_file(self, file: Path, follows_imports: bool = True) -> None:
        if not self._is_new((file, follows_imports)):
            return
        try:
            content = file.read_bytes()
        except OSError:
            self._note(uuid.uuid4())  # as in a notebook: nothing is known, so no record is reused
            return
        self._digest.update(content)
        if follows_imports and file.suffix == ".py":
            # Compiling each file of a large package would take seconds.
            lines = _IMPORT.findall(content.decode(errors="replace"))
            self._add_imports(sorted(set(re.findall(r"[\w.]+", " ".join(map("".join, lines))))), "")
