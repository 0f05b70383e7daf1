"""From a reference's signature to an op's schema, and from a call to the op's arguments."""

import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_TYPE_NAMES: dict[Any, str] = {
    torch.Tensor: "Tensor",
    int: "int",
    float: "float",
    bool: "bool",
    str: "str",
}
_WIDER: dict[type, Any] = {int: numbers.Integral, float: numbers.Real}
_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: type
    is_optional: bool

    def convert(self, op: str, value: Any) -> Any:
        if type(value) is self.kind or (value is None and self.is_optional):
            return value
        if isinstance(value, self.kind) and self.kind is torch.Tensor:
            return value
        if isinstance(value, _WIDER.get(self.kind, self.kind)) and not isinstance(value, bool):
            return self.kind(value)
        expected = _TYPE_NAMES[self.kind] + (" or None" if self.is_optional else "")
        raise TypeError(
            f"{op}: argument '{self.name}' is {type(value).__name__}; expected {expected}"
        )


def _parameter_of(op: str, parameter: inspect.Parameter, hint: Any) -> Parameter:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"{op}: parameter '{parameter}' is variadic; expected a fixed list")
    if parameter.name == "implementation":
        raise TypeError(f"{op}: no parameter may be named 'implementation'")
    if hint is _EMPTY:
        hint = torch.Tensor if parameter.default in (_EMPTY, None) else type(parameter.default)
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    kinds = set(typing.get_args(hint)) if is_union else {hint}
    is_optional = type(None) in kinds or parameter.default is None
    kinds.discard(type(None))
    if len(kinds) != 1 or not kinds <= _TYPE_NAMES.keys():
        raise TypeError(
            f"{op}: parameter '{parameter.name}' is {inspect.formatannotation(hint)}; "
            "expected Tensor, int, float, bool or str, each perhaps optional"
        )
    return Parameter(parameter.name, kinds.pop(), is_optional)


class Interface:
    """What an op takes and returns. A bare parameter has its default's type, or is a tensor."""

    def __init__(self, op: str, reference: Callable[..., Any]) -> None:
        self._op = op
        self._signature = inspect.signature(reference)
        hints = typing.get_type_hints(reference)
        self.parameters = [
            _parameter_of(op, parameter, hints.get(name, _EMPTY))
            for name, parameter in self._signature.parameters.items()
        ]
        returned = hints.get("return", torch.Tensor)
        self.returns_tuple = typing.get_origin(returned) is tuple
        results = typing.get_args(returned) if self.returns_tuple else (returned,)
        if set(results) != {torch.Tensor}:
            raise TypeError(
                f"{op}: returns {inspect.formatannotation(returned)}; "
                "expected Tensor or tuple[Tensor, Tensor] of any fixed length"
            )
        self.results = len(results)

    def schema(self, name: str) -> str:
        parameters = ", ".join(
            f"{_TYPE_NAMES[each.kind]}{'?' * each.is_optional} {each.name}"
            for each in self.parameters
        )
        return f"{name}({parameters}) -> ({', '.join(['Tensor'] * self.results)})"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """All arguments, in order and of the declared types."""
        if kwargs or len(args) != len(self.parameters):
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._op}: {error}") from None
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        pairs = zip(self.parameters, args, strict=True)
        return [parameter.convert(self._op, value) for parameter, value in pairs]


def taking_positionally(function: Any, count: int, title: str) -> Callable[..., Any]:
    """The function as one of `count` positional arguments, even if it wants the last by name."""
    if not callable(function):
        raise TypeError(f"{title} is {type(function).__name__}; expected a function")
    callable_: Callable[..., Any] = function
    try:
        signature = inspect.signature(function)
    except ValueError:  # many of torch's own have none
        return callable_
    parameters = list(signature.parameters.values())[:count]
    is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    names = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY and not is_variadic]
    split = count - len(names)
    try:
        signature.bind(*[None] * split, **dict.fromkeys(names))
    except TypeError:
        raise TypeError(f"{title} takes {signature}; expected {count} arguments") from None
    if not names:
        return callable_
    return lambda *args: function(*args[:split], **dict(zip(names, args[split:], strict=True)))


@functools.cache
def _dtype_of(number: int | None) -> torch.dtype | None:
    return None if number is None else torch.ops.aten.empty([0], dtype=number, device="meta").dtype


def taking_arguments_of(schema: str, function: Any, title: str) -> Callable[..., Any]:
    """The function as one of the arguments that the core passes, in which a dtype is a number."""
    parameters = torch._C.parse_schema(schema).arguments
    positional = taking_positionally(function, len(parameters), title)
    is_dtype = ["ScalarType" in str(each.real_type) for each in parameters]
    if not any(is_dtype):
        return positional
    return lambda *args: positional(
        *(_dtype_of(arg) if converts else arg for arg, converts in zip(args, is_dtype, strict=True))
    )
