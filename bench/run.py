"""The main process's handle on a Trainer, and its record of all that the Trainer did."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from bench.options import Options
from bench.programs import list_cache
from bench.report import BenchError, Json
from bench.trainer import Setup, Step, Trainer
from bench.worker import Worker

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Run:
    """A failure is kept in `error`. From then on the run does nothing, and yields no steps."""

    def __init__(self, setup: Setup, options: Options) -> None:
        self.setup = setup
        self.step_ms: list[float] = []
        self.losses: list[float] = []
        self.counters: Json = {}
        self.peak_bytes: int | None = None
        self.graph_breaks: int | None = None
        self.fused_ops: list[str] = []
        self.kernel_ms: dict[str, float] = {}
        self.cache: list[Json] = []
        self.error: str | None = None
        self._options = options
        self._worker = Worker(partial(Trainer, setup), options.timeout)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        if (status := self._worker.close()) != 0:
            self.error = self.error or f"the process ended with status {status}"
        cache = self.setup.variant.cache_folder(self.setup.caches, self.setup.job)
        if cache and self._options.lists_caches:
            try:
                self.cache = list_cache(cache, self._options.timeout)
            except BenchError as error:
                self.error = self.error or f"cannot list the cache: {error}"

    def compile_ahead(self) -> None:
        self._call(Trainer.compile_ahead)

    def train(self, steps: int, most_seconds: float = math.inf) -> list[float]:
        """Return the times of these steps."""
        return self._keep(self._call(Trainer.train, steps, most_seconds))

    def measure(self, steps: int, most_seconds: float = math.inf) -> list[float]:
        """Train, and note the peak memory of these steps."""
        step_ms = self.train(steps, most_seconds)
        self.peak_bytes = self._call(Trainer.peak_bytes)
        self.graph_breaks = self._call(Trainer.graph_breaks)
        self.fused_ops = self._call(Trainer.fused_ops) or []
        return step_ms

    def measure_undisturbed(self, steps: int) -> list[float]:
        """The same, and again for as long as one of Simmer's own samples falls among the steps."""
        while True:
            before = self.counters.get("sampled_steps")
            step_ms = self.measure(steps)
            if self.counters.get("sampled_steps") == before:
                return step_ms

    def finish_tuning(self) -> None:
        """In a cold variant, train on until the tuner is idle or a cap is reached."""
        options, variant = self._options, self.setup.variant
        if variant.cold:
            steps_left = options.tuning_steps - len(self.step_ms)
            sample_seconds = options.sample_seconds if variant.keeps_the_model else 0
            caps = steps_left, options.tuning_seconds, sample_seconds
            self._keep(self._call(Trainer.train_until_idle, *caps))

    def settle(self) -> None:
        """Train until the GPU's clock is that of a long job. Two steps get the memory back."""
        self.train(sys.maxsize, self._options.settle_seconds)

    def release_memory(self) -> None:
        self._call(Trainer.release_memory)

    def profile_if_asked(self) -> None:
        """Comes last, since the profiler leaves the process slower."""
        if self.setup.variant.name in self._options.profile:
            self.kernel_ms = self._call(Trainer.kernel_ms) or {}

    def record(self) -> Json:
        return {
            "job": self.setup.job,
            "variant": self.setup.variant.name,
            "error": self.error,
            "step_ms": self.step_ms,
            "losses": self.losses,
            "peak_bytes": self.peak_bytes,
            "graph_breaks": self.graph_breaks,
            "fused_ops": self.fused_ops,
            "counters": self.counters,
            "cache": self.cache,
            "kernel_ms": self.kernel_ms,
        }

    def _keep(self, steps: list[Step] | None) -> list[float]:
        step_ms = [step.ms for step in steps or []]
        self.step_ms += step_ms
        self.losses += [step.loss for step in steps or []]
        self.counters = self._call(Trainer.counters) or self.counters
        return step_ms

    def _call(
        self,
        method: Callable[Concatenate[Trainer, Arguments], Result],
        *positional: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result | None:
        if self.error is None:
            try:
                return self._worker.call(method, *positional, **named)
            except BenchError as error:
                self.error = str(error)
        return None
