"""Spares Triton's autotuner the compiling of dozens of configurations of each kernel."""

import importlib
import importlib.util
import math
from collections.abc import Callable
from typing import Any

_USUAL_WARPS = 4


def _launch_once(launch: Callable[[], object], quantiles: tuple[float, ...]) -> list[float]:
    launch()
    return [1.0] * len(quantiles)


def skip_tritons_tuning() -> None:
    """Each kernel takes an ordinary configuration, or the next one that fits the GPU."""
    if importlib.util.find_spec("triton") is None:
        return
    tuner = importlib.import_module("triton.runtime").Autotuner
    prune, bench = tuner.prune_configs, tuner._bench

    def ordinary_first(self: Any, arguments: Any) -> list[Any]:
        self.cache_results = False  # or a later job would take this choice for a timed one
        self.do_bench, self.has_launched = _launch_once, False
        configurations = prune(self, arguments)
        usual = [each for each in configurations if each.num_warps == _USUAL_WARPS]
        others = [each for each in configurations if each.num_warps != _USUAL_WARPS]
        middle = len(usual) // 2
        return [*usual[middle::-1], *usual[middle + 1 :], *others]

    def until_one_fits(self: Any, *args: Any, **kwargs: Any) -> list[float]:
        times: list[float] = [math.inf] * 3 if self.has_launched else bench(self, *args, **kwargs)
        self.has_launched |= math.isfinite(times[0])
        return times

    tuner.prune_configs, tuner._bench = ordinary_first, until_one_fits
