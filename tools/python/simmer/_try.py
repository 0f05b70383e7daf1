"""The child of `simmer try`. tools/commands/try/command.cpp starts it and reads its news."""

import dataclasses
import faulthandler
import functools
import json
import os
import statistics
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

import simmer
from simmer import _core
from simmer._control import Outcome, examine
from simmer._custom import defined
from simmer._grid import DTYPES, Point, grid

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
        self.description = _core.call("describe", self.op)
        self.entry = _entry_of(self.op, self.description)
        self.is_backward = self.description["is_gradient_of_entry"]
        self.obstacle = "no call reached the tuner"

    def _call(self, arguments: list[Any]) -> None:
        result = self.entry(*arguments)
        if self.is_backward:
            results = [result] if isinstance(result, torch.Tensor) else result
            outputs = [each for each in results if each is not None and each.requires_grad]
            torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])

    def outcomes(self, point: Point | None) -> list[Outcome]:
        """Empty if the op refuses the arguments, or is not intercepted at any such size."""
        while point is not None:
            arguments = point.arguments(self.device)
            try:
                if custom := defined.get(self.op):
                    custom._constrain_leading(arguments)
                if self.is_backward or (point.with_gradients and self.candidate.backward):
                    for each in arguments:
                        if isinstance(each, torch.Tensor) and each.is_floating_point():
                            each.requires_grad_()
                self._call(arguments)
            except Exception as error:
                self.obstacle = f"the op refuses {' '.join(map(_text_of, arguments))}: {error}"
                return []
            self.tell(case=" ".join(map(_text_of, arguments)))
            only = "" if point.is_timed else self.candidate.name
            calls = functools.partial(self._call, arguments)
            if outcomes := examine(calls, point.is_timed, self.op, only):
                return outcomes
            point = point.grown(self.device)
        return []

    def run(self, points: list[Point]) -> dict[str, Any]:
        counts = {"passed": 0, "unsupported": 0, "skipped": 0}
        timings: dict[str, dict[str, Any]] = {}
        for point in points:
            outcomes = self.outcomes(point)
            own = next((o for o in outcomes if o.implementation == self.candidate.name), None)
            if own is not None and own.verdict == "failed":
                return {"verdict": "failed", "case": own.case, "reason": own.reason}
            counts["skipped" if own is None else own.verdict] += 1
            if own is not None and own.verdict == "unsupported":
                self.obstacle = f"on {own.case}, {own.reason}"
            elif own is not None and point.is_timed:
                rivals = [o for o in outcomes if o is not own and o.verdict == "passed"]
                rival = min(rivals, key=_cost_us)
                timings[own.case] = {
                    "case": own.case,
                    "us": _cost_us(own),
                    "rival": rival.implementation,
                    "rival_us": _cost_us(rival),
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
    with simmer.force(**{candidate.op: "stock"}):
        return trial.run(grid(_example_of(trial.description), task["cases"], dtypes, device))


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
