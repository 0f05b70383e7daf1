"""What an op accepts. One description gives its checks, its tests' arguments and its example.

A tensor is described as in `[...,heads,2*half]` or `i64[batch]`, with `|` between alternatives. A
letter stands for the same size throughout the call, or for the integer argument of its name.
Without a dtype, any floating one will do.
"""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from simmer import _core
from simmer._grid import DTYPES

Arguments = dict[str, Any]
Size = tuple[int, tuple[str, ...]]  # a number times some letters

_ANY = "..."
_MOST_REMEMBERED = 1024
_PLAIN = frozenset((Tensor, torch.nn.Parameter, type(None), int, float, bool, str))
_INDICES = (torch.int64, torch.int32)


class ByName:
    """A function that takes some of an op's arguments, under the op's names for them."""

    def __init__(self, function: Callable[..., Any], known: list[str], skipped: int = 0) -> None:
        self.function = function
        self.names = list(inspect.signature(function).parameters)[skipped:]
        if unknown := set(self.names) - set(known):
            raise TypeError(f"{function} takes {sorted(unknown)}; expected only some of {known}")

    def __call__(self, arguments: Arguments, *leading: Any) -> Any:
        return self.function(*leading, *[arguments[name] for name in self.names])


def _size_of(text: str) -> Size:
    factors = text.split("*")
    letters = tuple(each for each in factors if not each.isdigit())
    return math.prod(int(each) for each in factors if each.isdigit()), letters


def _fits(size: Size, found: int, known: dict[str, Any]) -> bool:
    """Notes the size of a letter that is met for the first time."""
    product, letters = size
    unknown = [letter for letter in letters if letter not in known]
    for letter in letters:
        product *= known.get(letter, 1)
    if not unknown or product == 0:
        return found == product
    if len(unknown) == 1:
        known[unknown[0]] = found // product
    return found % product == 0


@dataclass(frozen=True)
class Shape:
    text: str
    #: Empty for any floating one.
    dtypes: tuple[torch.dtype, ...]
    sizes: tuple[Size, ...]
    #: Where any number of dimensions may stand.
    gap: int | None

    @staticmethod
    def parse(text: str) -> "Shape":
        match = re.fullmatch(r"(\w*)\[(.*)\]", text.replace(" ", ""))
        if match is None:
            raise ValueError(f"'{text}' is no shape; expected as in [...,2*n] or i64[m]")
        words = [word for word in match[2].split(",") if word]
        dtypes = _INDICES if match[1] == "int" else (DTYPES[match[1]],) if match[1] else ()
        sizes = tuple(_size_of(word) for word in words if word != _ANY)
        return Shape(f"[{match[2]}]", dtypes, sizes, words.index(_ANY) if _ANY in words else None)

    def matches(self, found: list[int], known: dict[str, Any]) -> bool:
        spare = len(found) - len(self.sizes)
        if spare < 0 or (spare > 0 and self.gap is None):
            return False
        if self.gap is not None:
            inside = found[self.gap : self.gap + spare]
            if known.setdefault(_ANY, inside) != inside:
                return False
            found = found[: self.gap] + found[self.gap + spare :]
        return all(_fits(size, each, known) for size, each in zip(self.sizes, found, strict=True))

    def filled(self, known: dict[str, Any]) -> list[Any]:
        """The sizes, with words for those that are not known."""
        sizes: list[Any] = [
            number * math.prod(known[letter] for letter in letters)
            if all(letter in known for letter in letters)
            else "*".join([str(number)] * (number != 1) + list(letters))
            for number, letters in self.sizes
        ]
        if self.gap is not None:
            sizes[self.gap : self.gap] = known.get(_ANY, [_ANY])
        return sizes


def _shown(value: Any) -> str:
    return str(list(value.shape)) if isinstance(value, Tensor) else repr(value)


class Contract:
    def __init__(
        self,
        op: str,
        reference: Callable[..., Any],
        accepted: dict[str, str | tuple[Any, ...]],
        rules: dict[str, Callable[..., object]],
    ) -> None:
        self._op = op
        parameters = inspect.signature(reference).parameters
        self.names = list(parameters)
        self.defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        if unknown := set(accepted) - set(self.names):
            raise TypeError(f"{op} has no parameters {sorted(unknown)}")
        self.shapes = {
            name: [Shape.parse(each) for each in text.split("|")]
            for name, text in accepted.items()
            if isinstance(text, str)
        }
        self.choices = {name: each for name, each in accepted.items() if isinstance(each, tuple)}
        self._rules = {text: ByName(rule, self.names) for text, rule in rules.items()}
        self._passed: set[tuple[Any, ...]] = set()
        self._numbers = [name for name in self.names if name not in self.shapes]

    def named(self, args: Any, kwargs: Arguments | None = None) -> Arguments:
        # The compiler of torch 2.9 takes strict=False for True.
        return {**self.defaults, **dict(zip(self.names, args)), **(kwargs or {})}  # noqa: B905

    def check_once(self, args: tuple[Any, ...]) -> None:
        """Remembers what has passed, since a check takes as long as several launches."""
        if torch.compiler.is_compiling() or not _PLAIN.issuperset(map(type, args)):
            self.check(self.named(args))
            return
        if torch._C._is_tracing():  # which would make a tensor of each size
            with _core.untraced():
                self.check_once(args)
            return
        key = tuple((a.shape, a.dtype, a.device) if isinstance(a, Tensor) else a for a in args)
        if key not in self._passed:
            self.check(self.named(args))
            if len(self._passed) >= _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(key)

    def check(self, arguments: Arguments) -> None:
        """Reads no data, so that it serves a predicate and a compiler too."""
        for name, choices in self.choices.items():
            if arguments[name] not in choices:
                self._refuse(ValueError, f"{name} to be one of {choices}", repr(arguments[name]))
        known = {name: arguments[name] for name in self._numbers if arguments[name] is not None}
        device = None
        for name, shapes in self.shapes.items():
            if (tensor := arguments[name]) is None:
                continue
            device = tensor.device if device is None else device
            if tensor.device != device:
                self._refuse(ValueError, f"{name} to be on {device}", str(tensor.device))
            known = self._matched(name, tensor, shapes, known)
        for text, rule in self._rules.items():
            if not rule(arguments):
                found = ", ".join(f"{name}={_shown(arguments[name])}" for name in rule.names)
                self._refuse(ValueError, text, found)

    def _matched(
        self, name: str, tensor: Tensor, shapes: list[Shape], known: dict[str, Any]
    ) -> dict[str, Any]:
        dtypes = shapes[0].dtypes
        if not (tensor.dtype in dtypes if dtypes else tensor.is_floating_point()):
            wanted = " or ".join(map(str, dtypes)) or "floating"
            self._refuse(TypeError, f"{name} to be {wanted}", str(tensor.dtype))
        for shape in shapes:
            if shape.matches(list(tensor.shape), extended := dict(known)):
                return extended
        wanted = " or ".join(f"[{', '.join(map(str, each.filled(known)))}]" for each in shapes)
        self._refuse(ValueError, f"{name} to have the sizes {wanted}", _shown(tensor))
        return known

    def _refuse(self, error: type[Exception], expected: str, found: str) -> None:
        raise error(f"simmer::{self._op}: expected {expected}, but got {found}")

    def example(self, case: str, is_varied: bool = False) -> str:
        """The case as an example of _grid.py's. If varied, it keeps its letters for extents.

        A case is as in `...=2x3 n=8 bias=none eps=0.1 g=[b,t]`, and a later word wins.
        """
        words = dict(word.split("=", 1) for word in case.split())
        if is_varied:
            words |= {key: key.replace(_ANY, "leading") for key in words if key not in self.names}
        for name, default in self.defaults.items():
            if name not in self.shapes:
                words.setdefault(name, default if type(default) is str else str(default).lower())

        def word_for(name: str) -> str:
            if name in words and isinstance(self.defaults.get(name), str):
                return repr(words[name].strip("'"))
            if name not in self.shapes or words.get(name) == "none":
                return words[name]
            shape = Shape.parse(words[name]) if name in words else self.shapes[name][0]
            dtypes = shape.dtypes or self.shapes[name][0].dtypes
            sizes = re.sub(r"\.\.\.|[A-Za-z_]\w*", lambda letter: words[letter[0]], shape.text)
            sizes = re.sub(r"(?<=\d)x(?=\d)", ",", sizes)
            return next((word for word in DTYPES if DTYPES[word] in dtypes[:1]), "") + sizes

        return " ".join(map(word_for, self.names))
