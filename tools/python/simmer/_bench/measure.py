"""Validates and times the implementations of one op, or on one line "OP CASE"."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import simmer
from simmer import _catalogue, _subject
from simmer._bench.turns import turn
from simmer._control import Outcome, examine, examine_line
from simmer._custom import defined
from simmer.ops._define import CatalogueOp

Row = dict[str, Any]
#: Takes whether to time, the one implementation or "", and whether to validate.
Examine = Callable[[bool, str, bool], list[Outcome]]


def subject_named(name: str) -> _subject.Subject:
    """A plug-in's op comes first, and then the catalogue's."""
    title = name.removeprefix(_catalogue.PREFIX)
    is_users = name in defined and not isinstance(defined[name], CatalogueOp)
    if title in _catalogue.families() and not is_users:
        return _subject.of_catalogue(title)
    return _subject.of_tuned(name)


def _skip_tritons_tuning() -> None:
    """It would compile dozens of configurations of each kernel. This takes an ordinary one."""
    if importlib.util.find_spec("triton") is None:
        return
    tuner = importlib.import_module("triton.runtime").Autotuner
    prune = tuner.prune_configs

    def keep_one(self: Any, arguments: Any) -> list[Any]:
        configurations = prune(self, arguments)
        usual = [each for each in configurations if each.num_warps == 4] or configurations
        return [usual[len(usual) // 2]]

    tuner.prune_configs = keep_one
    tuner._bench = lambda *_, **__: [1.0] * 3


def _key(outcome: Outcome) -> tuple[str, ...]:
    return outcome.case, outcome.implementation, outcome.configuration


@dataclasses.dataclass
class _Measurement:
    name: str
    device: str
    folder: Path
    validates: bool
    is_quick: bool

    @contextlib.contextmanager
    def _turn(self, alone: bool = False) -> Iterator[None]:
        with turn(self.folder, alone):
            try:
                yield
            finally:
                if self.device == "cuda":
                    torch.cuda.synchronize()
                    torch.cuda.empty_cache()

    def _compile(self, subject: _subject.Subject, calls: Callable[[], None]) -> None:
        """Out of turn, so that all cores can do it, unless Triton times its kernels meanwhile."""
        known = [each for op in subject.tuned for each in simmer.implementations(op)]
        for each in known:
            if not each.unavailable and each.device in ("any", self.device):
                with (
                    contextlib.nullcontext() if self.is_quick else self._turn(alone=True),
                    contextlib.suppress(RuntimeError),  # validation will give the reason
                    simmer.force(**{each.op: each.name}),
                ):
                    calls()

    def _rows(self, examinations: dict[str, Examine]) -> Iterator[Row]:
        """The keys are the directions."""
        with self._turn():
            found = {key: each(False, "", self.validates) for key, each in examinations.items()}
        with self._turn(alone=True):
            for direction, outcomes in found.items():
                kept = {_key(each): each for each in outcomes if each.verdict != "passed"}
                passed = {each.implementation for each in outcomes if each.verdict == "passed"}
                for name in sorted(passed) or ["stock"]:
                    kept = {_key(o): o for o in examinations[direction](True, name, False)} | kept
                for each in kept.values():
                    yield dataclasses.asdict(each) | {"direction": direction}

    def rows(self) -> Iterator[Row]:
        if " " in self.name:
            yield from self._rows({"": functools.partial(examine_line, self.name, self.device)})
            return
        subject = subject_named(self.name)
        dtypes = ["bf16" if self.device == "cuda" else "f32"]
        for point in subject.timed_points(dtypes, self.device):

            def calls(backward: bool, point: Any = point) -> None:
                torch.manual_seed(0)
                arguments = subject.completed(point.arguments(self.device), point, backward)
                subject.call(arguments, backward)

            examinations: dict[str, Examine] = {}
            for op in subject.tuned:
                has_own_backward = f"{op}_backward" in subject.tuned
                directions = ["forward"] if has_own_backward else ["forward", "both"]
                for direction in ["backward"] if op.endswith("_backward") else directions:
                    call = functools.partial(calls, direction != "forward")
                    examinations[f"{direction} {op}"] = functools.partial(_examine, call, op)
            for backward in (False, True):
                self._compile(subject, functools.partial(calls, backward))
            for row in self._rows(examinations):
                yield row | {"direction": row["direction"].partition(" ")[0]}


def _examine(
    calls: Callable[[], None], op: str, timed: bool, only: str, validated: bool
) -> list[Outcome]:
    with simmer.force(**{op: "stock"}):
        return examine(calls, timed, op, only, validated)


def main() -> None:
    """Writes a line of JSON for each outcome as it comes, to the file that the task names."""
    task = json.loads(sys.argv[1])
    if task["quick"]:
        _skip_tritons_tuning()
    file = Path(task["file"])
    measurement = _Measurement(
        task["name"], task["device"], file.parent, task["validate"], task["quick"]
    )
    with file.open("w", buffering=1) as lines:
        try:
            for row in measurement.rows():
                print(json.dumps(row), file=lines)
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            print(json.dumps({"error": f"{type(error).__name__}: {first_line}"}), file=lines)


if __name__ == "__main__":
    main()
