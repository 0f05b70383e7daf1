"""Steering and inspecting Simmer."""

import contextlib
import json
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import torch

from simmer import _catalogue, _core
from simmer._compiling import job_waits

# Short, so that Ctrl-C gets through between two trials.
_SETTLING_STEP_S = 0.2


@dataclass(frozen=True)
class ImplementationInfo:
    op: str
    name: str
    device: Literal["cuda", "cpu", "any"]
    forward: bool
    backward: bool
    exact: bool
    deterministic: bool
    #: Why it cannot run here; empty if it can.
    unavailable: str


@dataclass(frozen=True)
class Outcome:
    """What became of one candidate on one case. The times are 0 unless it was timed."""

    op: str
    case: str
    implementation: str
    configuration: str
    verdict: Literal["passed", "failed", "unsupported"]
    reason: str
    device_us: float
    host_us: float
    #: A rough estimate of the least time that the device needs for the case.
    floor_us: float = 0.0


class _Counters(dict[str, Any]):
    """Flat, and still gives the groups that the file of SIMMER_STATS has, such as "served"."""

    def __missing__(self, group: str) -> dict[str, Any]:
        prefix = f"{group}/"
        members = {name[len(prefix) :]: self[name] for name in self if name.startswith(prefix)}
        if not members:
            raise KeyError(group)
        return members

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A checkpoint that holds it must load without Simmer, and with `weights_only`."""
        return OrderedDict(self).__reduce__()


def stats() -> dict[str, Any]:
    """Return this process's counters: numbers and truths, under the same keys in every process."""
    counters = _Counters()
    for name, value in json.loads(_core.shim.stats_json()).items():
        if isinstance(value, dict):
            counters.update((f"{name}/{member}", count) for member, count in value.items())
        else:
            counters[name] = value
    return counters


def name_of(op: Any, caller: str) -> str:
    """Of an op that is given as such or by name. Empty for None."""
    name = getattr(op, "name", op)
    if not isinstance(name, str | None):
        raise TypeError(f"{caller}: got {type(op).__name__}; expected an op or its name")
    return name or ""


def implementations(op: Any = None) -> list[ImplementationInfo]:
    """List those of one op, given as such or by name, or of all ops. Stock is not listed."""
    if not _core.is_present:
        return []
    name = name_of(op, "implementations")
    for each in [] if name else _catalogue.families():
        _catalogue.load(each)
    rows = _core.call("implementations", _catalogue.resolve(name) if name else "")
    return [ImplementationInfo(**row) for row in rows]


@contextlib.contextmanager
def _scope(entry: str, *arguments: Any) -> Iterator[int]:
    scope = _core.call(entry, *arguments)
    try:
        yield scope
    finally:
        _core.call("close", scope)


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Leave this thread's calls, and their backward passes, to stock.

    It nests with `force`, of which the innermost wins, and also works as a decorator.
    """
    with _scope("disable") if _core.is_present else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def force(**implementation_by_op: str) -> Iterator[None]:
    """Make this thread's calls of some ops, and their backward passes, run these implementations.

    One that cannot serve a call raises RuntimeError. "stock" is a name too. Scopes nest, and also
    work as decorators.
    """
    for op, name in implementation_by_op.items():
        if not isinstance(name, str):
            raise TypeError(
                f"force: {op} is {type(name).__name__}; expected an implementation's name"
            )
    if not _core.is_present and set(implementation_by_op.values()) <= {"stock"}:
        yield
        return
    choices = {_catalogue.resolve(op): name for op, name in implementation_by_op.items()}
    with _scope("force", choices):
        yield


def force_passes(passes: Sequence[str], implementation: str) -> AbstractContextManager[None]:
    """Forces the first of an op's passes, and those of the others that have this implementation."""
    first, *others = (_core.OWN + name for name in passes)
    having = [
        name
        for name in others
        if implementation in ("stock", *(each.name for each in implementations(name)))
    ]
    return force(**dict.fromkeys([first, *having], implementation))


def examine(
    calls: Callable[[], object],
    timed: bool,
    op: str = "",
    implementation: str = "",
    validated: bool = True,
) -> list[Outcome]:
    """An empty name stands for all."""
    with _scope("record_only", op) as scope:
        calls()
        with job_waits():
            rows = _core.call("examine" if validated else "time", scope, timed, op, implementation)
        return [Outcome(**row) for row in rows]


@job_waits()
def examine_line(
    line: str, device: str, timed: bool, implementation: str = "", validated: bool = True
) -> list[Outcome]:
    """Likewise for "OP CASE", on generated data. Torch keeps the settings that the case names."""
    op, _, case = line.partition(" ")
    where = torch.empty(0, device=device).device
    line = f"{_catalogue.resolve(op)} {case}"
    rows = _core.call("examine_line", line, where, timed, implementation, validated)
    return [Outcome(**row) for row in rows]


def validate(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> list[Outcome]:
    """Call the function once, then validate every implementation on each case that it made.

    They are checked on the very operands, and on generated ones. No choice changes.
    """
    return examine(lambda: function(*args, **kwargs), timed=False)


def benchmark(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> list[Outcome]:
    """As `validate`, and time stock and the implementations that pass."""
    return examine(lambda: function(*args, **kwargs), timed=True)


@job_waits()
def wait_until_idle(timeout: float | None = None) -> bool:
    """Tune every case met so far, whatever the budget. False if `timeout` seconds pass first."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while _core.is_present:
        if _core.call("settle", min(_SETTLING_STEP_S, deadline - time.monotonic())):
            break
        if time.monotonic() >= deadline:
            return False
    return True
