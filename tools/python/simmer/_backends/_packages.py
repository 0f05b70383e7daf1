"""The packages that have kernels, and whether an installed version can be called as expected."""

import ast
import collections
import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from simmer import _core, _requirement
from simmer._callbacks import number_of
from simmer._fingerprint import fingerprint


@dataclass(frozen=True)
class Package:
    #: That of its implementations.
    name: str
    distribution: str
    module: str
    #: A newer one is tried too, since validation guards it.
    tested: str
    deterministic: bool = True
    #: Why a job tries its kernels only after `allow`; empty if it always does.
    reservation: str = ""

    @functools.cached_property
    def installed(self) -> tuple[str, str]:
        """The version, and why it will not do, which is empty if it will."""
        return _requirement.check(f"{self.distribution}>={self.tested}")

    @functools.cached_property
    def with_atomics(self) -> "Package":
        """For those of its kernels whose bits change from call to call."""
        return replace(self, deterministic=False)


LIGER = Package("liger", "liger-kernel", "liger_kernel", "0.8.7")
# These choose their tiles by timing them, or sum with atomics.
FLA = Package("fla", "fla-core", "fla", "0.6.2", deterministic=False)
# A wrong call of a kernel can kill the job's CUDA context, which validation cannot undo.
_UNTRIED = "Simmer's calls of it have never run on a GPU"
QUACK = Package("quack", "quack-kernels", "quack", "0.6.5", False, _UNTRIED)
FLASH_ATTN = Package("flash_attn", "flash-attn", "flash_attn", "2.8.3", False, _UNTRIED)
FLASH_ATTN_4 = Package("flash_attn_4", "flash-attn-4", "flash_attn", "4.0.0", False, _UNTRIED)
FLA_PRODUCTS = replace(FLA, reservation="it times eight kernels for each new size of a product")

RESERVED = [each.name for each in (FLA_PRODUCTS, FLASH_ATTN, FLASH_ATTN_4, QUACK)]
_allowed: set[str] = set()
_withheld: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)


def allow(*packages: str) -> None:
    """Make candidates of those kernels of the named packages that jobs do not try by default."""
    for name in packages:
        if name not in RESERVED:
            raise ValueError(f"allow: got {name!r}; expected one of {', '.join(RESERVED)}")
    _allowed.update(packages)
    for name in packages:
        for offer in _withheld.pop(name, []):
            offer()


def fits_liger(x: Tensor) -> bool:
    """Whether a row fits in one of its blocks."""
    return x.dim() > 0 and x.shape[-1] <= 1 << 16


def fits_fla(x: Tensor) -> bool:
    """Likewise, for its norms."""
    return x.dim() > 0 and x.shape[-1] * x.element_size() <= 1 << 16


@functools.lru_cache(maxsize=8)
def _statements_of(file: Path) -> list[ast.stmt]:
    return ast.parse(file.read_bytes()).body


def _function_in(statements: list[ast.stmt], name: str) -> tuple[ast.FunctionDef | None, int]:
    """For an autograd function, its forward pass and the one parameter that is the context."""
    for each in reversed(statements):
        if isinstance(each, ast.FunctionDef) and each.name == name:
            return each, 0
        if isinstance(each, ast.ClassDef) and each.name == name:
            has_context = _function_in(each.body, "setup_context")[0] is None
            return _function_in(each.body, "forward")[0], int(has_context)
    return None, 0


class Kernel:
    """A package's function or autograd function, as in `ops.norm:forward(x, weight, eps=)`.

    The signature has the parameters that Simmer passes, with `=` for those that it passes by name.
    """

    def __init__(self, package: Package, signature: str) -> None:
        match = re.fullmatch(r"([\w.]+):(\w+)\((.*)\)", signature)
        if match is None:
            raise ValueError(f"'{signature}' is not as in 'module:function(x, eps=)'")
        self.package = package
        self._module, self._name = match[1], match[2]
        self._parameters = match[3].replace(",", " ").split()

    @functools.cached_property
    def function(self) -> Any:
        """Imports the package, which may take seconds."""
        module = importlib.import_module(f"{self.package.module}.{self._module}")
        found = getattr(module, self._name)
        return getattr(found, "apply", found)

    def offer(
        self,
        op: str,
        name: str,
        run: Callable[..., Any],
        supports: Callable[..., bool],
        sources: tuple[Any, ...],
        backward: bool = True,
    ) -> None:
        """Make `run` a candidate. A change to the files of `sources` makes its records stale."""
        if not _core.is_present:
            return
        obstacle, package = self.obstacle(), self.package
        if not obstacle and package.reservation and package.name not in _allowed:
            obstacle = f"it needs simmer.allow('{package.name}'), since {package.reservation}"
            again = functools.partial(self.offer, op, name, run, supports, sources, backward)
            _withheld[package.name].append(again)
        digest = "" if obstacle else fingerprint(*sources, has_requirement=True)
        functions = number_of(run), number_of(supports)
        traits = "cuda", backward, False, package.deterministic
        version = f"{digest} {package.installed[0]}"
        _core.call("offer", _core.OWN + op, name, *functions, *traits, version, obstacle)

    def obstacle(self) -> str:
        """Why it cannot be called; empty if it can."""
        version, why = self.package.installed
        return why or ("" if version == self.package.tested else self.change())

    def change(self) -> str:
        """How the installed source differs from the signature. Imports nothing."""
        title = f"{self.package.distribution} {self.package.installed[0]}"
        path = f"{self.package.module}.{self._module}.{self._name}"
        try:
            spec = importlib.util.find_spec(self.package.module)
            folders = (spec and spec.submodule_search_locations) or ()
            stems = [Path(folder, *self._module.split(".")) for folder in folders]
            files = [f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py")]
            statements = _statements_of(next(filter(Path.is_file, files)))
        except (StopIteration, ImportError, OSError, SyntaxError, ValueError):
            statements = []
        function, skipped = _function_in(statements, self._name)
        if function is None:
            return f"{title} does not define {path}"
        found = function.args
        positional = [each.arg for each in (*found.posonlyargs, *found.args)][skipped:]
        keywords = dict(
            zip((each.arg for each in found.kwonlyargs), found.kw_defaults, strict=True)
        )
        needed = positional[: len(positional) - len(found.defaults)]
        needed += [name for name, default in keywords.items() if default is None]
        by_place = [each for each in self._parameters if not each.endswith("=")]
        passed = {each.removesuffix("=") for each in self._parameters}
        if positional[: len(by_place)] == by_place and (
            set(needed) <= passed <= {*positional, *keywords}
        ):
            return ""
        return (
            f"the signature of {path} has changed: in {title} it takes "
            f"({', '.join([*positional, *keywords])}), and Simmer passes "
            f"({', '.join(self._parameters)})"
        )
