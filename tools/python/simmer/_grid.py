"""The cases on which `simmer try` runs a candidate, from an op's example.

An example has a word for each argument: `[m,2*n,64]` is a floating tensor, `i64[m]` one of a fixed
dtype, `(n)` a list of integers; `none`, `true`, `false`, numbers and other words are themselves.
A word in single quotes is a string, as in `'none'`.
"""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f64": torch.float64,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
_AWKWARD = (1, 2, 3, 7, 17, 33, 128, 257, 1025, 4097)
_ORDINARY = (6, 16, 10, 12)
_LAYOUTS = ("transposed", "padded", "strided", "misaligned")
_REALISTIC = {
    "cuda": ((16384, 768, 3072), (8192, 4096, 1024)),
    "cpu": ((512, 256, 128), (64, 1024, 256)),
}
_MOST_ELEMENTS = {"cuda": 1 << 25, "cpu": 1 << 19}
_CONSTANTS = {"none": None, "true": True, "false": False}
_TENSOR = re.compile(r"(\w*)\[(.*)\]")


def _shape(text: str, extents: dict[str, int]) -> list[int]:
    try:
        return [
            math.prod(extents.get(factor) or int(factor) for factor in part.split("*"))
            for part in text.split(",")
            if part
        ]
    except ValueError:
        raise ValueError(f"'{text}' is no shape; expected as in [m,2*n,64]") from None


def _laid_out(values: torch.Tensor, layout: str) -> torch.Tensor:
    if layout == "misaligned":
        return values.new_empty(values.numel() + 1)[1:].view(values.shape).copy_(values)
    if layout == "transposed" and values.dim() >= 2:
        return values.mT.contiguous().mT
    if layout in ("padded", "strided") and values.dim() >= 1:
        width = values.shape[-1]
        wide = values.new_empty(*values.shape[:-1], 2 * width)
        return (wide[..., :width] if layout == "padded" else wide[..., ::2]).copy_(values)
    return values


@dataclasses.dataclass(frozen=True)
class Point:
    example: str
    extents: dict[str, int]
    dtype: str
    layout: str = "contiguous"
    is_timed: bool = False
    with_gradients: bool = True
    #: The letter that may grow if the call is too small to be intercepted.
    spare: str = ""

    def _shapes(self) -> list[list[int]]:
        tensors = filter(None, map(_TENSOR.fullmatch, self.example.split()))
        return [_shape(tensor[2], self.extents) for tensor in tensors]

    def elements(self) -> int:
        return sum(map(math.prod, self._shapes()))

    def grown(self, device: str) -> "Point | None":
        if not self.spare:
            return None
        extents = self.extents | {self.spare: 4 * self.extents[self.spare] + 1}
        larger = dataclasses.replace(self, extents=extents)
        return larger if larger.elements() <= _MOST_ELEMENTS[device] else None

    def arguments(self, device: str) -> list[Any]:
        return [self._argument(word, device) for word in self.example.split()]

    def _argument(self, word: str, device: str) -> Any:
        if tensor := _TENSOR.fullmatch(word):
            if (name := tensor[1] or self.dtype) not in DTYPES:
                raise ValueError(f"'{name}' is no dtype; expected one of {', '.join(DTYPES)}")
            shape, dtype = _shape(tensor[2], self.extents), DTYPES[name]
            make = torch.randn if dtype.is_floating_point else torch.zeros
            return _laid_out(make(shape, dtype=dtype, device=device), self.layout)
        if word.startswith("(") and word.endswith(")"):
            return _shape(word[1:-1], self.extents)
        if word in _CONSTANTS or word in self.extents:
            return (_CONSTANTS | self.extents)[word]
        for kind in (int, float):
            try:
                return kind(word)
            except ValueError:
                pass
        return word.strip("'")


def _letters(example: str) -> list[str]:
    inside = " ".join(re.findall(r"[\[(](.*?)[\])]", example))
    return list(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", inside)))


def _assign(letters: list[str], values: tuple[int, ...]) -> dict[str, int]:
    return {letter: values[i % len(values)] for i, letter in enumerate(letters)}


def awkward(example: str, dtypes: list[str]) -> Iterator[Point]:
    letters = _letters(example)
    usual = _assign(letters, _ORDINARY)
    first = next(iter(letters), "")
    for dtype in dtypes:
        yield Point(example, dict.fromkeys(letters, 1), dtype)
        yield Point(example, usual, dtype, with_gradients=False, spare=first)
        for layout in _LAYOUTS:
            yield Point(example, usual, dtype, layout, spare=first)
    # Both 16-bit dtypes take the same paths through a kernel.
    for dtype in [each for each in dtypes if each != "f16" or "bf16" not in dtypes]:
        for letter in letters:
            spare = next((other for other in letters if other != letter), "")
            for extent in _AWKWARD:
                yield Point(example, usual | {letter: extent}, dtype, spare=spare)


def realistic(example: str, dtypes: list[str], device: str) -> Iterator[Point]:
    for dtype in dtypes:
        for values in _REALISTIC[device]:
            point = Point(example, _assign(_letters(example), values), dtype, is_timed=True)
            while point.elements() > _MOST_ELEMENTS[device] and any(
                extent > 1 for extent in point.extents.values()
            ):
                point.extents[max(point.extents, key=point.extents.__getitem__)] //= 2
            yield point
