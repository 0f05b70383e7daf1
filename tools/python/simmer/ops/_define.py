"""All that the file of an op needs. docs/ops/catalogue.md says how to write one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from simmer import _catalogue
from simmer._backends._packages import FLA, LIGER, QUACK, Kernel, Package
from simmer._control import force_passes
from simmer._custom import CustomOp
from simmer._grid import Point
from simmer.ops._contract import ByName, Contract
from simmer.ops._native import widened
from simmer.ops._saving import with_saved_inputs

__all__ = ["FLA", "LIGER", "QUACK", "CatalogueOp", "op", "widened"]

Result = TypeVar("Result")


def _contiguous(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result.contiguous()
    return tuple(each.contiguous() for each in result)


def _copies(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.clone() for each in gradients)


class Backend:
    """A package's kernel for an op. It takes all of the op's arguments, in order."""

    def __init__(
        self,
        contract: Contract,
        name: str,
        kernel: Kernel,
        call: Callable[..., Any] | None,
        supports: Callable[..., object] | None,
        overwrites: str,
        saves_result: bool,
        backward: bool,
    ) -> None:
        self.name = name
        self.kernel = kernel
        self.backward = backward
        self.sources = call, supports
        self._contract = contract
        self._call = call and ByName(call, contract.names, skipped=1)
        self._supports = supports and ByName(supports, contract.names)
        self._overwritten = overwrites.split()
        self._saves_result = saves_result

    def supports(self, *args: Any) -> bool:
        arguments = self._contract.named(args)
        try:
            self._contract.check(arguments)
        except (TypeError, ValueError):
            return False
        return self._supports is None or bool(self._supports(arguments))

    def __call__(self, *args: Any) -> Any:
        arguments = {
            name: each.clone() if name in self._overwritten and each is not None else each
            for name, each in zip(self._contract.names, args, strict=True)
        }
        if self._call is None:
            return _contiguous(self._run(*arguments.values()))
        return _contiguous(self._call(arguments, self._run))

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        result = self.kernel.function(*args, **kwargs)
        if "grad" in self._overwritten:
            results = [result] if isinstance(result, Tensor) else result
            for node in {getattr(each, "grad_fn", None) for each in results} - {None}:
                cast(Any, node).register_prehook(_copies)
        if self._saves_result and torch.is_grad_enabled():
            return result.clone() if isinstance(result, Tensor) else _copies(result)
        return result


class CatalogueOp(CustomOp[Result]):
    """`title` is its name in `simmer.ops`, and `name` that for `force` and in the records."""

    def __init__(
        self,
        reference: Callable[..., Result],
        contract: Contract,
        constrain: Callable[..., object] | None,
        cases: Sequence[str],
        typical: str,
        constants: str,
        is_smooth: bool,
        tuned_as: str,
    ) -> None:
        self.title = reference.__name__
        self.contract = contract
        self.cases = [f"{cases[0]} {each}" for each in cases]
        self.typical = f"{cases[0]} {typical}"
        self.constants = constants.split()
        self.is_smooth = is_smooth
        self.tuned_as = tuned_as.split()
        self.backends: list[Backend] = []
        self._has_kernels_with_gradients = False
        self._by_name = constrain and ByName(constrain, contract.names)
        example = contract.example(self.cases[0], is_varied=True)
        super().__init__(reference, self.title, example, constrain and self._constrain_all)

    def _define(self) -> None:
        self._sources = self.reference, self._by_name and self._by_name.function
        if self.tuned_as:
            self.name = self.tuned_as[0]
            return
        if _catalogue.is_taken(self.name):
            self.name = _catalogue.PREFIX + self.title
        super()._define()
        for backend in self.backends:
            self._add(backend)

    def _give_way(self) -> None:
        if self.name == self.title:
            self._define()

    def _constrain_all(self, *arguments: Any) -> None:
        if self._by_name is not None:
            self._by_name(self.contract.named(arguments))

    def _stock(self, *arguments: Any) -> Result:
        self.contract.check_once(arguments)
        result = super()._stock(*arguments)
        return cast(Result, result if self.tuned_as else _contiguous(result))

    def _in_place_of_kernels(self, arguments: list[Any]) -> Result:
        result = self._stock(*arguments)
        if self._has_kernels_with_gradients:
            return cast(Result, with_saved_inputs(result, arguments))
        return result

    def __call__(self, *args: Any, implementation: str | None = None, **kwargs: Any) -> Result:
        """With `implementation`, that one serves this call or raises an error."""
        if torch.compiler.is_compiling() and implementation in (None, "stock"):
            arguments = self.contract.named(args, kwargs)
            if len(args) > len(arguments) or len(arguments) != len(self.contract.names):
                return self.reference(*args, **kwargs)  # which raises
            return self._stock(*[arguments[name] for name in self.contract.names])
        if implementation is None or torch.compiler.is_compiling():
            return super().__call__(*args, implementation=implementation, **kwargs)
        self.contract.check(self.contract.named(self._interface.bind(args, kwargs)))
        with force_passes(self.tuned_as or [self.name], implementation):
            return self(*args, **kwargs)

    def backend(
        self,
        package: Package,
        signature: str,
        call: Callable[..., Any] | None = None,
        *,
        supports: Callable[..., object] | None = None,
        overwrites: str = "",
        saves_result: bool = False,
        backward: bool = True,
        name: str = "",
    ) -> None:
        """Add a package's kernel, of which `signature` is as for a `Kernel`.

        `call` takes that kernel, and then any of the op's arguments; without it, the kernel gets
        them all. `supports` takes any of them, without data, and only if they are valid.
        `overwrites` names the arguments that the kernel writes to, with `grad` for the incoming
        gradients, and it gets copies of those. With `saves_result` the caller gets a copy, which it
        may overwrite as it may the reference's result.
        """
        if self.tuned_as:
            raise TypeError(f"{self.title} is tuned as {self.name}, so add the backend to that")
        kernel = Kernel(package, signature)
        backend = Backend(
            self.contract,
            name or package.name,
            kernel,
            call,
            supports,
            overwrites,
            saves_result,
            backward,
        )
        self.backends.append(backend)
        self._has_kernels_with_gradients |= backward and not package.installed[1]
        self._add(backend)

    def _add(self, backend: Backend) -> None:
        sources = *backend.sources, _contiguous
        backend.kernel.offer(
            self.name, backend.name, backend, backend.supports, sources, backend.backward
        )

    def arguments(
        self, case: str, dtype: str = "f32", device: str = "cpu", layout: str = "contiguous"
    ) -> list[Any]:
        """Random valid ones for one of `cases` or for `typical`, which need their gradients."""
        point = Point(self.contract.example(case), {}, dtype, layout)
        return self.completed(point.arguments(device), with_gradients=True)

    def completed(self, leading: list[Any], with_gradients: bool) -> list[Any]:
        """All arguments, of which the generated tensors have been made valid."""
        arguments = self._interface.bind(tuple(leading), {})
        self.contract.check(self.contract.named(arguments))
        for each in arguments:
            if isinstance(each, Tensor) and not each.is_floating_point():
                each.random_() if each.element_size() == 1 else each.random_(1 << 15)
        self._constrain_all(*arguments)
        for name, each in zip(self.contract.names, arguments, strict=True):
            if isinstance(each, Tensor) and each.is_floating_point() and name not in self.constants:
                each.requires_grad_(with_gradients)
        return arguments


def op(
    *,
    cases: Sequence[str],
    typical: str,
    rules: dict[str, Callable[..., object]] | None = None,
    constrain: Callable[..., object] | None = None,
    constants: str = "",
    is_smooth: bool = True,
    tuned_as: str = "",
    **accepted: str | tuple[Any, ...],
) -> Callable[[Callable[..., Result]], CatalogueOp[Result]]:
    """Define an op of the catalogue by the decorated reference.

    accepted:   each tensor's shape, as in _contract.py, and the choices of other arguments.
    rules:      further conditions, by what they expect, as in "eps to be positive".
    constrain:  edits generated tensors in place so that their values are valid.
    cases:      small calls for the tests. Each changes some words of the first.
    typical:    the words that make the first case a call of training size.
    constants:  the floating tensors that get no gradient.
    is_smooth:  false if the gradient is by design not the derivative, as for rounding.
    tuned_as:   the intercepted ops that are all that the reference calls, and are tuned for it.

    A rule and `constrain` take any of the op's arguments, by their names.
    """

    def define(reference: Callable[..., Result]) -> CatalogueOp[Result]:
        contract = Contract(reference.__name__, reference, accepted, rules or {})
        return CatalogueOp(
            reference, contract, constrain, cases, typical, constants, is_smooth, tuned_as
        )

    return define
