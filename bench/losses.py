"""Loss curves of the same steps from the same seed, each beside stock's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from bench.figures import Deviation, deviation
from bench.options import CHANGING_JOB_NAMES, Options
from bench.run import Run
from bench.trainer import Setup
from bench.variants import VARIANTS


@dataclass(frozen=True)
class Curve:
    run: Run
    # These three are None if the run failed, and the last two also if stock did.
    last_loss: float | None = None
    deviation: Deviation | None = None
    speed: float | None = None


def loss_curves(stock_setup: Setup, options: Options) -> Iterator[Curve]:
    """Yield stock's curve and then each variant's, as they finish."""
    steps = options.steps
    runs = []
    for variant in (stock_setup.variant, *(VARIANTS[name] for name in options.variants)):
        with Run(replace(stock_setup, variant=variant), options) as run:
            run.train(steps)
            # Fills the cache for a warm variant. New shapes never end, so their jobs stop here.
            if stock_setup.job not in CHANGING_JOB_NAMES:
                run.finish_tuning()
        runs.append(run)
        stock = runs[0]
        if not run.losses or not stock.losses:
            yield Curve(run, run.losses[steps - 1] if run.losses else None)
            continue
        yield Curve(
            run,
            run.losses[steps - 1],
            deviation(run.losses[:steps], stock.losses),
            speed=median(stock.step_ms) / median(run.step_ms[:steps]),
        )
