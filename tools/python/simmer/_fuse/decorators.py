"""transformers decorates forward methods, to rename arguments and to choose kernels."""

from collections.abc import Callable
from types import CellType, FunctionType

from simmer._fuse.swap import Forward, Unsuitable

_PACKAGES = ("transformers", "kernels")


def package_of(value: object) -> str:
    """By a function's globals, since a wrapper copies the other signs."""
    is_function = isinstance(value, FunctionType)
    name: str = value.__globals__.get("__name__", "") if is_function else type(value).__module__  # type: ignore[attr-defined]
    return name.partition(".")[0]


def enclosed(function: Forward) -> list[object]:
    """The values of its closure."""
    empty = CellType()
    return [None if cell == empty else cell.cell_contents for cell in function.__closure__ or ()]


def _inner(function: Forward) -> Forward | None:
    inner = getattr(function, "__wrapped__", None)
    is_known = isinstance(inner, FunctionType) and package_of(function) in _PACKAGES
    return inner if is_known and any(each is inner for each in enclosed(function)) else None


def undecorated(function: Forward) -> Forward:
    """Up to the first decorator of another package."""
    inner = _inner(function)
    return function if inner is None else undecorated(inner)


def refuse_decorator(function: Forward) -> None:
    """Its bytecode says nothing of what the function inside it does."""
    if hasattr(function, "__wrapped__"):
        raise Unsuitable("its forward method is patched, or has an unknown decorator")


def copy_of(function: Forward, **changes: object) -> FunctionType:
    parts = {"code": function.__code__, "closure": function.__closure__} | changes
    copy = FunctionType(globals=function.__globals__, argdefs=function.__defaults__, **parts)  # type: ignore[arg-type]
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def redecorated(function: Forward, replace: Callable[[Forward], Forward]) -> Forward:
    """Copies of the decorators' wrappers, around the replacement of what they wrap."""
    if (inner := _inner(function)) is None:
        return replace(function)
    new = CellType(redecorated(inner, replace))
    cells = zip(function.__closure__ or (), enclosed(function), strict=True)
    return copy_of(
        function, closure=tuple(new if value is inner else cell for cell, value in cells)
    )
