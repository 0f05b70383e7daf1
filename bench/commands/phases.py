"""Whether a process that has trained other jobs tunes the next as fast as a fresh one does."""

import sys
from functools import partial
from pathlib import Path
from statistics import median

import torch

from bench.machine import prepare_machine
from bench.options import Options
from bench.report import Json, Report, Table
from bench.trainer import Setup, Trainer
from bench.variants import VARIANTS
from bench.worker import Worker

PARTS = 5


class Process:
    """Trains one job after another. Simmer keeps the cache that the first has named."""

    def train(self, setup: Setup, seconds: float) -> Json:
        trainer = Trainer(setup)
        cases = trainer.counters()["cases_seen"]
        trainer.train(1)
        parts = [trainer.train(sys.maxsize, seconds / PARTS) for _ in range(PARTS)]
        del trainer
        torch.cuda.empty_cache()
        return {"cases_before": cases, "ms": [median(step.ms for step in part) for part in parts]}


def run(options: Options, caches: Path, report: Report) -> None:
    device = prepare_machine(options, report)
    ends = (options.tuning_seconds * (part + 1) / PARTS for part in range(PARTS))
    table = Table(
        {"process": 8, "job": 14},
        {"cases before": "d"} | {f"ms to {end:g} s": ".1f" for end in ends},
    )
    for process, jobs in {"fresh": options.jobs[-1:], "used": options.jobs}.items():
        setup = partial(Setup, variant=VARIANTS["cold"], device=device, tiny=options.tiny)
        worker = Worker(Process, options.timeout)
        try:
            for job in jobs:
                figures = worker.call(
                    Process.train, setup(job, caches=caches / process), options.tuning_seconds
                )
                table.row([process, job], [figures["cases_before"], *figures["ms"]])
                report.add({"job": job, "variant": process, "figures": figures})
        finally:
            worker.close()
