"""Validates or times the implementations of ops, or on lines "OP CASE". child.py is its parent."""

import contextlib
import dataclasses
import faulthandler
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import simmer
from simmer import _catalogue, _subject
from simmer._backends._packages import RESERVED
from simmer._bench.child import Row
from simmer._bench.tiles import skip_tritons_tuning
from simmer._bench.turns import turn
from simmer._control import Outcome, examine, examine_line
from simmer._custom import defined
from simmer.ops._define import CatalogueOp

_LONGEST_QUICK_TURN_S = 60

#: Takes whether to time, the one implementation or "", and whether to validate.
Examine = Callable[[bool, str, bool], list[Outcome]]


def subject_named(name: str) -> _subject.Subject:
    """A plug-in's op comes first, and then the catalogue's."""
    title = name.removeprefix(_catalogue.PREFIX)
    is_users = name in defined and not isinstance(defined[name], CatalogueOp)
    if title in _catalogue.families() and not is_users:
        return _subject.of_catalogue(title)
    return _subject.of_tuned(name)


@dataclasses.dataclass
class _Measurer:
    device: str
    folder: Path
    validates: bool
    is_quick: bool
    _compiled: set[str] = dataclasses.field(default_factory=set)

    @contextlib.contextmanager
    def _leaving_no_memory(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.device == "cuda":
                torch.cuda.synchronize()
                torch.cuda.empty_cache()

    @contextlib.contextmanager
    def _turn(self, alone: bool) -> Iterator[None]:
        with turn(self.folder, alone), self._leaving_no_memory():
            if self.is_quick:  # or one slow op would use up the others' time
                faulthandler.dump_traceback_later(_LONGEST_QUICK_TURN_S, exit=True)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()

    def _compile(self, op: str, calls: Callable[[], None]) -> None:
        """Out of turn, so that all cores can do it, unless Triton times its kernels meanwhile."""
        for each in simmer.implementations(op):
            if not each.unavailable and each.device in ("any", self.device):
                with (
                    self._leaving_no_memory() if self.is_quick else self._turn(alone=True),
                    contextlib.suppress(Exception),  # validation will give the reason
                    simmer.force(**{op: each.name}),
                ):
                    calls()

    def _examinations(self, name: str) -> Iterator[tuple[str, Examine]]:
        """Each with its direction, and with its kernels compiled."""
        if " " in name:
            yield "", functools.partial(examine_line, name, self.device)
            return
        subject = subject_named(name)
        dtypes = ["bf16" if self.device == "cuda" else "f32"]
        for point in subject.timed_points(dtypes, self.device):

            def calls(backward: bool, point: Any = point) -> None:
                torch.manual_seed(0)
                arguments = subject.completed(point.arguments(self.device), point, backward)
                subject.call(arguments, backward)

            for op in subject.tuned:
                has_own_backward = f"{op}_backward" in subject.tuned
                directions = ["forward"] if has_own_backward else ["forward", "both"]
                for direction in ["backward"] if op.endswith("_backward") else directions:
                    call = functools.partial(calls, direction != "forward")
                    if name not in self._compiled:
                        self._compile(op, call)
                    yield direction, functools.partial(_examine, call, op)
        self._compiled.add(name)

    def _checked(self, examination: Examine) -> list[Outcome]:
        try:
            with self._turn(alone=False):
                return examination(False, "", self.validates)
        except torch.OutOfMemoryError:
            pass
        with self._turn(alone=True):
            return examination(False, "", self.validates)

    def rows(self, name: str, checked: list[Row] | None) -> Iterator[Row]:
        """Validates, or else times stock and what has passed in `checked`."""
        for number, (direction, examination) in enumerate(self._examinations(name)):
            place = {"examination": number, "direction": direction}
            if checked is None:
                outcomes = self._checked(examination)
            else:
                own = [row for row in checked if row["examination"] == number]
                passed = {row["implementation"] for row in own if row["verdict"] == "passed"}
                has_failure = any(row["verdict"] == "failed" for row in own)
                names = sorted(passed or ["stock"]) if has_failure else [""]
                with self._turn(alone=True):
                    outcomes = [o for each in names for o in examination(True, each, False)]
            yield from (dataclasses.asdict(each) | place for each in outcomes)


def _examine(
    calls: Callable[[], None], op: str, timed: bool, only: str, validated: bool
) -> list[Outcome]:
    with simmer.force(**{op: "stock"}):
        return examine(calls, timed, op, only, validated)


def main() -> None:
    """Answers each line of JSON with one for each outcome as it comes, and one with the error."""
    task = json.loads(sys.argv[1])
    simmer.allow(*RESERVED)  # a crash here costs only one op's result
    if task["quick"]:
        skip_tritons_tuning()
    measurer = _Measurer(task["device"], Path(task["folder"]), task["validate"], task["quick"])
    with os.fdopen(task["answers"], "w", buffering=1) as answers:
        os.set_inheritable(task["answers"], False)
        for request in map(json.loads, sys.stdin):
            error = ""
            try:
                for row in measurer.rows(request["name"], request["checked"]):
                    print(json.dumps(row), file=answers)
            except Exception as failure:
                first_line = str(failure).partition("\n")[0]
                error = f"{type(failure).__name__}: {first_line}"
            print(json.dumps({"error": error}), file=answers)


if __name__ == "__main__":
    main()
