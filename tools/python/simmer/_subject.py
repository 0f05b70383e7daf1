"""An op as `simmer try` and `simmer bench` call it, whoever has defined it."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from simmer import _catalogue, _core
from simmer._custom import CustomOp, defined
from simmer._grid import Point, awkward, realistic
from simmer.ops._define import CatalogueOp
from simmer.ops._native import NativeOp


@dataclasses.dataclass
class Subject:
    #: The tuner's names for what a call reaches.
    tuned: list[str]
    entry: Callable[..., Any]
    #: With letters for the extents that may vary.
    example: str = ""
    #: Examples without letters: small ones, and one of training size.
    small: list[str] = dataclasses.field(default_factory=list)
    typical: str = ""
    #: Whether only the entry's backward pass reaches it.
    is_gradient: bool = False

    def timed_points(self, dtypes: list[str], device: str) -> list[Point]:
        if not self.typical:
            return list(realistic(self.example, dtypes, device)) if self.example else []
        example = self.typical if device == "cuda" else self.small[0]
        return [Point(example, {}, dtype, is_timed=True) for dtype in dtypes]

    def awkward_points(self, dtypes: list[str]) -> list[Point]:
        given = [Point(example, {}, dtype) for example in self.small for dtype in dtypes]
        return [*given, *awkward(self.example, dtypes)] if self.example else given

    def completed(self, arguments: list[Any], point: Point, with_gradients: bool) -> list[Any]:
        """The point's random arguments, made valid."""
        if isinstance(self.entry, CatalogueOp):
            return self.entry.completed(arguments, with_gradients)
        if isinstance(self.entry, CustomOp):
            self.entry._constrain_leading(arguments)
        words = point.example.split()
        for each, word in zip(arguments, words, strict=True):
            # In a native op's example, a tensor of a fixed dtype is a constant.
            is_constant = bool(self.typical) and not word.startswith("[")
            if isinstance(each, torch.Tensor) and each.is_floating_point() and not is_constant:
                each.requires_grad_(with_gradients or self.is_gradient)
        return arguments

    def call(self, arguments: list[Any], backward: bool = False) -> None:
        result = self.entry(*arguments)
        results = [result] if isinstance(result, torch.Tensor) else result
        outputs = [each for each in results if each is not None and each.requires_grad]
        if outputs and (backward or self.is_gradient):
            torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])


def of_catalogue(name: str) -> Subject:
    op = _catalogue.description_of(name)
    if isinstance(op, NativeOp):
        small = re.sub(r"\d{4,}", lambda number: str(int(number[0]) // 16), op.typical)
        return Subject([*op.tuned_as], _catalogue.load(name), small=[small], typical=op.typical)
    return _of_description(op)


def _of_description(op: CatalogueOp[Any]) -> Subject:
    small = [op.contract.example(case) for case in op.cases]
    return Subject(
        op.tuned_as or [op.name], op, op._example, small, op.contract.example(op.typical)
    )


def _entry_of(op: str, description: dict[str, Any]) -> Callable[..., Any]:
    if op in defined:
        return defined[op]
    if handle := description["handle"]:  # defined in C++
        return lambda *arguments: (
            _core.call("call", handle, arguments) or _core.call("call_reference", handle, arguments)
        )
    namespace, _, name = description["entry"].partition("::")
    entry: Any = functools.reduce(getattr, name.split("."), getattr(torch.ops, namespace))
    return entry  # type: ignore[no-any-return]


def _example_of(description: dict[str, Any]) -> str:
    """Without one, an op of tensors alone is taken to be elementwise."""
    types = [str(each.type) for each in torch._C.parse_schema(description["schema"]).arguments]
    leading = next((i for i, kind in enumerate(types) if kind != "Tensor"), len(types))
    return str(description["example"] or " ".join(["[m,n]"] * leading))


def of_tuned(op: str) -> Subject:
    """By the tuner's name for it."""
    if isinstance(custom := defined.get(op), CatalogueOp):
        return _of_description(custom)
    description = _core.call("describe", op)
    entry, example = _entry_of(op, description), _example_of(description)
    return Subject(
        [description["name"]], entry, example, is_gradient=description["is_gradient_of_entry"]
    )
