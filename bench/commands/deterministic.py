"""Whether a deterministic job's losses equal stock's bit for bit. A difference is a failure."""

from pathlib import Path

from bench.losses import loss_curves
from bench.machine import prepare_machine
from bench.options import Options
from bench.report import Report, Table
from bench.trainer import Setup
from bench.variants import STOCK


def run(options: Options, caches: Path, report: Report) -> None:
    device = prepare_machine(options, report)
    table = Table({"job": 6, "variant": 18, "losses": 9}, {"last loss": ".7f", "speed": ".3f"})
    for job in options.jobs:
        setup = Setup(job, STOCK, device, options.tiny, caches, deterministic=True)
        for curve in loss_curves(setup, options):
            record = curve.run.record()
            if curve.deviation is None:
                verdict = "-"
            elif step := curve.deviation.first_step:
                verdict = "different"
                record["error"] = record["error"] or f"the loss differs from step {step} on"
            else:
                verdict = "identical"
            table.row([job, record["variant"], verdict], [curve.last_loss, curve.speed])
            report.add(record | {"figures": {"losses": verdict, "ratio": curve.speed}})
