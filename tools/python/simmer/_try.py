"""The child of `simmer try`. tools/commands/try/command.cpp starts it and reads its news."""

import dataclasses
import faulthandler
import functools
import itertools
import json
import os
import statistics
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

import simmer
from simmer import _core, _subject
from simmer._control import Outcome, examine, examine_line
from simmer._grid import DTYPES, Point

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def _candidate(op: str, file: str, name: str) -> simmer.ImplementationInfo:
    before = set(simmer.implementations())
    simmer.load_plugin(file)
    known = simmer.implementations(op)
    found = [each for each in known if (each.name == name if name else each not in before)]
    if len(found) != 1:
        names = ", ".join(each.name for each in found or known) or "none"
        raise ValueError(
            f"{file} adds {len(found)} implementations of {op}{name and f' named {name}'}; "
            f"expected one, or --implementation with one of: {names}"
        )
    if found[0].unavailable:
        raise ValueError(f"{found[0].name} cannot run: {found[0].unavailable}")
    return found[0]


def _text_of(argument: Any) -> str:
    if not isinstance(argument, torch.Tensor):
        return str(argument)
    text = f"{_DTYPE_NAMES[argument.dtype]}{list(argument.shape)}"
    return (text + ("" if argument.is_contiguous() else f":{list(argument.stride())}")).replace(
        " ", ""
    )


def _cost_us(outcome: Outcome) -> float:
    return max(outcome.device_us, outcome.host_us)


@dataclasses.dataclass
class _Trial:
    candidate: simmer.ImplementationInfo
    device: str
    tell: Callable[..., None]

    def __post_init__(self) -> None:
        self.op = self.candidate.op
        self.subject = _subject.of_tuned(self.op)
        self.obstacle = "no call reached the tuner"

    def outcomes(self, point: Point | None) -> list[Outcome]:
        """Empty if the op refuses the arguments, or is not intercepted at any such size."""
        while point is not None:
            with_gradients = point.with_gradients and self.candidate.backward
            arguments = point.arguments(self.device)
            try:
                arguments = self.subject.completed(arguments, point, with_gradients)
                self.subject.call(arguments)
            except Exception as error:
                self.obstacle = f"the op refuses {' '.join(map(_text_of, arguments))}: {error}"
                return []
            self.tell(case=" ".join(map(_text_of, arguments)))
            only = "" if point.is_timed else self.candidate.name
            calls = functools.partial(self.subject.call, arguments)
            if outcomes := examine(calls, point.is_timed, self.op, only):
                return outcomes
            point = point.grown(self.device)
        return []

    def outcomes_of_recorded(self, case: str) -> list[Outcome]:
        """Empty if the case is of an earlier definition of the op."""
        self.tell(case=case)
        try:
            return examine_line(f"{self.op} {case}", self.device, timed=True)
        except ValueError:
            return []

    def run(self, points: list[Point], recorded: list[str]) -> dict[str, Any]:
        counts = {"passed": 0, "unsupported": 0, "skipped": 0}
        timings: dict[str, dict[str, Any]] = {}
        of_points, of_recorded = (
            map(self.outcomes, points),
            map(self.outcomes_of_recorded, recorded),
        )
        for outcomes in itertools.chain(of_points, of_recorded):
            own = next((o for o in outcomes if o.implementation == self.candidate.name), None)
            if own is not None and own.verdict == "failed":
                return {"verdict": "failed", "case": own.case, "reason": own.reason}
            counts["skipped" if own is None else own.verdict] += 1
            if own is not None and own.verdict == "unsupported":
                self.obstacle = f"on {own.case}, {own.reason}"
            elif own is not None and _cost_us(own) > 0:
                rivals = [o for o in outcomes if o is not own and o.verdict == "passed"]
                rival = min(rivals, key=_cost_us)
                timings[own.case] = {
                    "case": own.case,
                    "us": _cost_us(own),
                    "rival": rival.implementation,
                    "rival_us": _cost_us(rival),
                    "ceiling_us": own.floor_us,
                    "speedup": _cost_us(rival) / _cost_us(own),
                }
        if counts["passed"] == 0:
            raise ValueError(f"{self.candidate.name} ran on no case; for instance, {self.obstacle}")
        report: dict[str, Any] = {"verdict": "passed", **counts, "timings": list(timings.values())}
        if timings:
            report["speedup"] = statistics.geometric_mean(t["speedup"] for t in timings.values())
        return report


def _report_on(task: dict[str, Any], tell: Callable[..., None]) -> dict[str, Any]:
    if not _core.is_present:
        raise ValueError("Simmer does not run in this Python; set SIMMER_PYTHON")
    candidate = _candidate(task["op"], task["file"], task["implementation"])
    best = "cuda" if torch.cuda.is_available() else "cpu"
    device = task["device"] or (best if candidate.device == "any" else candidate.device)
    if device == "cuda" and best != "cuda":
        raise ValueError(f"cannot try {candidate.name} on cuda: there is no GPU")
    tell(implementation=candidate.name, device=device)
    torch.manual_seed(0)
    trial = _Trial(candidate, device, tell)
    dtypes = task["dtypes"] or ["f32", "bf16", "f16"]
    points = [Point(case, {}, dtype, is_timed=True) for case in task["cases"] for dtype in dtypes]
    points += trial.subject.awkward_points(dtypes) + trial.subject.timed_points(dtypes, device)
    points.sort(key=Point.elements)  # so that the first failure is the one to debug
    with simmer.force(**{candidate.op: "stock"}):
        return trial.run(points, task["recorded"][device])


def main() -> None:
    faulthandler.enable()
    os.set_inheritable(int(sys.argv[1]), False)
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        last: dict[str, Any] = {}

        def tell(**news: Any) -> None:
            last.update(news)
            print(json.dumps(news), file=pipe)

        try:
            tell(**_report_on(json.loads(sys.argv[2]), tell))
        except (ValueError, TypeError) as error:
            tell(verdict="error", reason=str(error))
        except Exception as error:
            traceback.print_exc()
            # A fault on the GPU surfaces in whatever uses it next.
            verdict = "crashed" if "case" in last else "error"
            tell(verdict=verdict, reason=f"{type(error).__name__}: {error}".partition("\n")[0])


if __name__ == "__main__":
    main()
