"""What each swap did when its module was last called, and the report of all that."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

_clock = itertools.count()
_traces: dict[str, tuple[int, "Outcome | None"]] = {}  # the latest, by the swap's op


class Outcome(NamedTuple):
    op: str  # that ran, if any
    reason: str = ""  # why that is not the swap's own


def note_trace(op: str, outcome: Outcome | None) -> None:
    """torch.compile has traced some module with that swap. Layers share code, so not which one."""
    _traces[op] = next(_clock), outcome


class Usage:
    """Of one module's swap. It holds nothing of the model."""

    def __init__(self, op: str, if_unreached: str) -> None:
        self.forecast = Outcome(op)
        self._op, self._if_unreached = op, if_unreached
        self._made = next(_clock)
        self._latest: Outcome | None = None
        self._has_trained = False

    def note(self, outcome: Outcome, is_training: bool) -> None:
        """An evaluation between two steps leaves the steps' outcome."""
        if is_training or not self._has_trained:
            self._latest, self._has_trained = outcome, is_training

    def observed(self) -> Outcome | None:
        time, traced = _traces.get(self._op, (-1, None))
        if time > self._made and not self._has_trained:
            return traced or self.forecast
        return self._latest

    def outcome(self, model_has_run: bool) -> Outcome:
        is_missed = model_has_run and self.forecast.op
        return self.observed() or (Outcome("", self._if_unreached) if is_missed else self.forecast)


class Entry(NamedTuple):
    op: str
    usage: Usage
    is_fallback: bool = False  # shown only while it runs


class FuseReport:
    """By the name of each module: the op that it uses, or why it is left alone.

    Until the model runs, this is a forecast. From then on it follows the model's latest call.
    """

    def __init__(self, entries: dict[str, Entry | str]) -> None:
        """A string is the reason why a module got no swap."""
        self._entries = entries

    def _split(self) -> tuple[dict[str, str], dict[str, str]]:
        swaps = [entry for entry in self._entries.values() if isinstance(entry, Entry)]
        has_run = any(entry.usage.observed() for entry in swaps)
        fused, left_alone = {}, {}
        for name, entry in self._entries.items():
            if isinstance(entry, str):
                left_alone[name] = entry
            elif (outcome := entry.usage.outcome(has_run)).op == entry.op:
                fused[name] = entry.op
            elif not entry.is_fallback:
                left_alone[name] = outcome.reason
        return fused, left_alone

    @property
    def fused(self) -> dict[str, str]:
        return self._split()[0]

    @property
    def left_alone(self) -> dict[str, str]:
        return self._split()[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FuseReport) and self._split() == other._split()

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"FuseReport(fused={self.fused}, left_alone={self.left_alone})"

    def __str__(self) -> str:
        if not self._entries:
            return "fused nothing: found no module of a kind that can be fused"
        fused, left_alone = self._split()
        lines = [] if fused else ["fused nothing"]
        for title, entries in (("fused", fused), ("left alone", left_alone)):
            alike = Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in entries.items())
            lines += [f"{title}:"] if alike else []
            lines += [f"  {count} × {name}: {text}" for (name, text), count in alike.items()]
        return "\n".join(lines)
