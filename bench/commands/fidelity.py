"""How far losses stray from stock's with dropout off.

Training amplifies any change of rounding, so the yardsticks are runs of stock itself that differ
only in that: the variants `reordered` and `nudged`.
"""

from dataclasses import asdict
from pathlib import Path

from bench.losses import loss_curves
from bench.machine import prepare_machine
from bench.options import Options
from bench.report import Report, Table
from bench.trainer import Setup
from bench.variants import STOCK

# At AdamW's default and without warm-up the loss spikes, and any rounding sends it its own way.
STABLE_LEARNING_RATE = 1e-4


def run(options: Options, caches: Path, report: Report) -> None:
    device = prepare_machine(options, report)
    table = Table(
        {"job": 6, "variant": 18},
        {"last loss": ".5f", "rms deviation": ".2e", "max deviation": ".2e"},
    )
    for job in options.jobs:
        setup = Setup(
            job,
            STOCK,
            device,
            options.tiny,
            caches,
            dropout=False,
            learning_rate=STABLE_LEARNING_RATE,
        )
        for curve in loss_curves(setup, options):
            figures = asdict(curve.deviation) if curve.deviation else {}
            table.row(
                [job, curve.run.setup.variant.name],
                [curve.last_loss, figures.get("rms"), figures.get("maximum")],
            )
            report.add(curve.run.record() | {"figures": figures})
