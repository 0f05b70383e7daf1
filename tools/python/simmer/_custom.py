"""Your own ops and implementations."""

import functools
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast, overload

import torch

from simmer import _catalogue, _core, _requirement
from simmer._callbacks import number_of
from simmer._control import force
from simmer._fingerprint import fingerprint
from simmer._parameters import Interface, taking_arguments_of, taking_positionally
from simmer._truth import in_double

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

AtenOp = torch._ops.OpOverload | torch._ops.OpOverloadPacket

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)

#: The latest op of each name.
defined: dict[str, "CustomOp[Any]"] = {}


def _checked_name(name: str, of_what: str) -> str:
    if not isinstance(name, str) or not re.fullmatch("[a-z0-9_]+", name) or name == "stock":
        raise ValueError(
            f"{name!r} cannot name {of_what}; expected name= with lower-case letters, digits and "
            "'_', other than 'stock'"
        )
    return name


def _is_being_watched(arguments: list[Any]) -> bool:
    """Whether a subclass, mode or transform must see the reference's own ops."""
    return (
        any(isinstance(a, torch.Tensor) and type(a) not in _PLAIN_TENSORS for a in arguments)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
    )


class CustomOp(Generic[Result]):
    """What `op` returns. Call it like its reference."""

    def __init__(
        self,
        reference: Callable[..., Result],
        name: str,
        example: str,
        constrain: Callable[..., object] | None,
    ) -> None:
        functools.update_wrapper(self, reference)
        self.name = _checked_name(name, "an op")
        self.reference = reference
        self._interface = Interface(name, reference)
        count = len(self._interface.parameters)
        self._positional = taking_positionally(reference, count, f"{name}: the reference")
        self._constrain = constrain and taking_positionally(constrain, count, f"{name}: constrain")
        self._example = example
        self._sources: tuple[Any, ...] = (reference, constrain)
        self._handle: int | None = None
        self._define()

    def _define(self) -> None:
        if _core.is_present:
            self._call = torch.ops._simmer.call.default
            functions = (self._stock, self._truth, self._constrain and self._make_valid)
            self._handle = _core.call(
                "define",
                self._interface.schema(self.name),
                *map(number_of, functions),
                self._example,
                fingerprint(*self._sources),
            )
        earlier = defined.get(self.name)
        defined[self.name] = self
        if earlier is not None:
            earlier._give_way()

    def _give_way(self) -> None:
        """Another op has taken this one's name."""

    def __call__(self, *args: Any, implementation: str | None = None, **kwargs: Any) -> Result:
        """With `implementation`, that one serves this call or raises an error."""
        if torch.compiler.is_compiling():
            if implementation not in (None, "stock"):
                raise RuntimeError(f"{self.name}: a compiled graph holds the reference alone")
            return self.reference(*args, **kwargs)
        if implementation is not None:
            with force(**{self.name: implementation}):
                return self(*args, **kwargs)
        arguments = self._interface.bind(args, kwargs)
        if self._handle is not None:
            if _is_being_watched(arguments):
                _core.call("refuse_if_forced", self._handle)
            elif results := self._call(self._handle, arguments):
                return cast(Result, tuple(results) if self._interface.returns_tuple else results[0])
        return self._stock(*arguments)

    def __reduce__(self) -> str:
        """By name, as a function is copied and pickled."""
        return str(self.reference.__qualname__)

    def _constrain_leading(self, leading: list[Any]) -> None:
        self._make_valid(*self._interface.bind(tuple(leading), {}))

    def _stock(self, *arguments: Any) -> Result:
        result = self._positional(*arguments)
        count = len(result) if isinstance(result, tuple) else None
        if count != (self._interface.results if self._interface.returns_tuple else None):
            raise TypeError(
                f"{self.name}: the reference returned {type(result).__name__}; expected what its "
                f"return annotation says: {self._interface.schema(self.name)}"
            )
        return cast(Result, result)

    def _truth(self, *arguments: Any) -> Result:
        return in_double(self._stock, *arguments)

    def _make_valid(self, *arguments: Any) -> None:
        if self._constrain is not None:
            self._constrain(*arguments)


@overload
def op(reference: Callable[..., Result], /) -> CustomOp[Result]: ...
@overload
def op(
    *, name: str | None = None, example: str = "", constrain: Callable[..., object] | None = None
) -> Callable[[Callable[..., Result]], CustomOp[Result]]: ...
def op(
    reference: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    example: str = "",
    constrain: Callable[..., object] | None = None,
) -> Any:
    """Define an op by the decorated reference, which changes no argument and draws no randomness.

    `example` gives `simmer try` its shapes, as in "[m,n] [n] 1e-5". `constrain` edits generated
    tensors in place so that they are valid arguments; an op with integer tensors needs it.
    """

    def define(function: Callable[..., Result]) -> CustomOp[Result]:
        if not callable(function):
            raise TypeError(f"op: got {type(function).__name__}; expected a function, or name=")
        return CustomOp(function, name or function.__name__, example, constrain)

    return define if reference is None else define(reference)


def _for_its_effect(function: Callable[..., object]) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        function(*arguments)

    return call


def _name_of(op: object) -> str:
    if isinstance(op, AtenOp) and str(op).startswith("aten."):
        return str(op).replace(".", "::", 1)
    if not isinstance(op, str | CustomOp):
        raise TypeError(f"implementation: got {type(op).__name__}; expected an op or its name")
    return _catalogue.resolve(op) if isinstance(op, str) else op.name


def implementation(
    op: "str | CustomOp[Any] | AtenOp",
    /,
    *,
    name: str | None = None,
    device: str | None = None,
    supports: Callable[..., object] | None = None,
    backward: bool = True,
    exact: bool = False,
    deterministic: bool = True,
    requires: str | None = None,
    version: str = "",
    constrain: Callable[..., object] | None = None,
) -> Callable[[Function], Function]:
    """Make the decorated function a candidate for the op. It gets all of the op's arguments.

    `supports` gets them with meta tensors, and says whether it can serve them. Without `backward`
    it serves only calls that need no gradient. `requires` names a package and its versions.
    `version` stands for anything else that it depends on, such as a file that it reads.
    `constrain` is for an ATen op that Simmer has no op for, and is as in `simmer.op`.
    """
    op_name = _name_of(op)
    installed, unavailable = _requirement.check(requires) if requires else ("", "")

    def add(function: Function) -> Function:
        own_name = _checked_name(name or getattr(function, "__name__", ""), "an implementation")
        if not _core.is_present:
            return function
        schema = _core.call("describe", op_name)["schema"]
        title = f"'{own_name}' for {schema}"
        candidate = taking_arguments_of(schema, function, title)
        predicate = supports and taking_arguments_of(schema, supports, f"the predicate of {title}")
        digest = (
            "" if unavailable else fingerprint(function, supports, has_requirement=bool(requires))
        )
        if constrain is not None:
            make_valid = taking_arguments_of(schema, constrain, f"the constrain of {title}")
            _core.call("constrain", op_name, number_of(_for_its_effect(make_valid)))
            digest += fingerprint(constrain)
        _core.call(
            "implement",
            op_name,
            own_name,
            number_of(candidate),
            number_of(predicate and (lambda *arguments: bool(predicate(*arguments)))),
            device or "",
            backward,
            exact,
            deterministic,
            f"{digest} {installed} {version}",
            unavailable,
        )
        return function

    return add
