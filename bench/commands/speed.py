"""Step time, peak memory and loss of each job, against stock."""

from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from statistics import fmean, median

from bench.figures import step_reaching_gain, worst_lag
from bench.machine import prepare_machine
from bench.options import CHANGING_JOB_NAMES, Options
from bench.report import Json, Report, Table
from bench.run import Run
from bench.trainer import Setup
from bench.variants import STOCK, VARIANTS, Variant

WARM_UP_STEPS = 5
STOCK_BLOCK_STEPS = 5  # No trial falls among them, so few will do.
KERNELS_SHOWN = 12


def fixed_shape_figures(
    run: Run, measured: list[float], stock_start: list[float], stock_measured: list[float]
) -> Json:
    """`stock_start` is the steps before stock's first pause."""
    if not measured:
        return {}
    figures: Json = {"ms": median(measured), "measured_from": len(run.step_ms) - len(measured) + 1}
    if not stock_measured:
        return figures
    stock_ms = median(stock_measured)
    figures |= {"stock_ms": stock_ms, "ratio": stock_ms / figures["ms"]}
    if run.counters:
        stock_curve = stock_start[: len(run.step_ms)]
        stock_curve += [stock_ms] * (len(run.step_ms) - len(stock_curve))
        figures["worst_lag"] = asdict(worst_lag(run.step_ms, stock_curve))
        # A trial among the timed steps would make the gain look smaller, and so arrive sooner.
        final_ms = min(figures["ms"], median(run.step_ms[len(run.step_ms) // 2 :]))
        figures["step_at_90_percent"] = step_reaching_gain(run.step_ms, stock_ms, final_ms)
    if run.counters.get("measured_speedup") and run.setup.variant.keeps_the_model:
        figures["own_ratio"] = run.counters["measured_speedup"]
    return figures


def varlen_figures(run: Run, stock: Run) -> Json:
    """Means over the same steps, since each step has its own length and so its own cost."""
    shared = min(len(run.step_ms), len(stock.step_ms)) or len(run.step_ms)
    own_ms, stock_ms = run.step_ms[:shared], stock.step_ms[:shared]
    figures: Json = {"ms": fmean(own_ms[1:])} if own_ms[1:] else {}
    if figures and stock_ms:
        figures |= {"stock_ms": fmean(stock_ms[1:]), "ratio": fmean(stock_ms[1:]) / figures["ms"]}
    if run.counters and stock_ms:
        figures["worst_lag"] = asdict(worst_lag(own_ms, stock_ms))
    return figures


def notes(run: Run, figures: Json) -> list[str]:
    """The lines under a run's row."""
    timing = []
    if run.step_ms:
        timing.append(f"first steps {' '.join(f'{ms:.0f}' for ms in run.step_ms[:5])} ms")
    if step := figures.get("step_at_90_percent"):
        timing.append(f"90% of the gain at step {step}")
    if share := figures.get("third_step_of_tuned"):
        timing.append(f"third step {share - 1:+.1%} on the tuned one")
    if (lag := figures.get("worst_lag")) and lag["ms"] > 0:
        timing.append(f"worst lag {lag['ms']:.0f} ms at step {lag['step']}")
    if run.graph_breaks is not None:
        timing.append(f"{run.graph_breaks} graph breaks")
    if run.counters:
        state = "idle" if run.counters["tuning_idle"] else "STILL TUNING"
        timing.append(f"{state} after {len(run.step_ms)} steps")
    if own := figures.get("own_ratio"):
        timing.append(f"Simmer measured {own:.2f}x")
    lines = ["; ".join(timing)] if timing else []
    if run.fused_ops:
        lines.append(f"fused ops: {', '.join(run.fused_ops)}")
    return lines


def print_kernels(run: Run) -> None:
    if run.kernel_ms:
        print(
            f"    {run.setup.variant.name}'s kernels, {sum(run.kernel_ms.values()):.1f} ms in all:"
        )
    for name, ms in islice(run.kernel_ms.items(), KERNELS_SHOWN):
        print(f"    {ms:8.2f} ms  {name[:100]}")


class Comparison:
    """One job's variants, each against stock."""

    def __init__(
        self, start: Callable[[Variant], Run], options: Options, table: Table, report: Report
    ) -> None:
        self._start = start
        self._options = options
        self._table = table
        self._report = report
        self._variants = [VARIANTS[name] for name in options.variants]

    def alternate(self) -> None:
        """Stock stays alive and trains a block before and after each variant, to cancel drift."""
        block_steps = min((self._options.steps + 1) // 2, STOCK_BLOCK_STEPS)
        loss_step = WARM_UP_STEPS + block_steps
        tuned_ms: dict[str | None, float | None] = {}
        with self._start(STOCK) as stock:
            stock.train(WARM_UP_STEPS)
            stock.settle()
            blocks = [stock.measure(block_steps)]
            stock_start = list(stock.step_ms)
            figures = fixed_shape_figures(stock, blocks[0], stock_start, blocks[0])
            self._print(stock, figures, stock, loss_step)
            for variant in self._variants:
                stock.release_memory()
                with self._start(variant) as run:
                    run.train(WARM_UP_STEPS)
                    run.finish_tuning()
                    run.settle()
                    measured = run.measure_undisturbed(self._options.steps)
                    run.profile_if_asked()
                stock.settle()
                blocks.append(stock.train(block_steps))
                run_figures = fixed_shape_figures(
                    run, measured, stock_start, blocks[-2] + blocks[-1]
                )
                if variant.cold:
                    tuned_ms[variant.cache] = run_figures.get("ms")
                elif measured and (ms := tuned_ms.get(variant.cache)):
                    run_figures["third_step_of_tuned"] = run.step_ms[2] / ms
                self._print(run, run_figures, stock, loss_step)
                self._save(run, run_figures)
            stock.profile_if_asked()
        figures["block_ms"] = [median(block) for block in blocks if block]
        if figures["block_ms"]:
            print(f"    stock's blocks: {' '.join(f'{ms:.1f}' for ms in figures['block_ms'])} ms")
        self._save(stock, figures)

    def replay(self) -> None:
        """Every variant trains the same steps, once: repeating a length would hide its set-up."""
        runs = []
        for variant in (STOCK, *self._variants):
            with self._start(variant) as run:
                run.measure(self._options.varlen_steps, self._options.varlen_seconds)
                run.profile_if_asked()
            runs.append(run)
            figures = varlen_figures(run, stock=runs[0])
            self._print(run, figures, runs[0], loss_step=self._options.varlen_steps)
            if 0 < len(run.step_ms) < self._options.varlen_steps:
                print(f"    stopped after {len(run.step_ms)} steps; see --varlen-seconds")
            self._save(run, figures)

    def _print(self, run: Run, figures: Json, stock: Run, loss_step: int) -> None:
        peak = run.peak_bytes
        self._table.row(
            [run.setup.job, run.setup.variant.name],
            [
                figures.get("ms"),
                figures.get("ratio"),
                peak / 2**30 if peak else None,
                peak / stock.peak_bytes if peak and stock.peak_bytes else None,
                run.losses[loss_step - 1] if len(run.losses) >= loss_step else None,
            ],
        )
        for line in notes(run, figures):
            print(f"    {line}", flush=True)

    def _save(self, run: Run, figures: Json) -> None:
        print_kernels(run)
        self._report.add(run.record() | {"figures": figures})


def compare_jobs(
    options: Options, device: str, caches: Path, report: Report, started: dict[Setup, Run]
) -> None:
    """`started` holds the runs that the caller has prepared. The others start in their turn."""
    table = Table(
        {"job": 12, "variant": 18},
        {"step ms": ".1f", "speed": ".3f", "peak GiB": ".2f", "of stock": ".3f", "loss": ".4f"},
    )
    for job in options.jobs:

        def start(variant: Variant, job: str = job) -> Run:
            setup = Setup(job, variant, device, options.tiny, caches)
            return started.get(setup) or Run(setup, options)

        comparison = Comparison(start, options, table, report)
        if job in CHANGING_JOB_NAMES:
            comparison.replay()
        else:
            comparison.alternate()


def run(options: Options, caches: Path, report: Report) -> None:
    compare_jobs(options, prepare_machine(options, report), caches, report, started={})
