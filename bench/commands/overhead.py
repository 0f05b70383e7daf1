"""Host time per call, with and without Simmer's hook. host_overhead.cpp explains the method."""

import json
from pathlib import Path

from bench.options import Options
from bench.programs import built_program, query_gpu, run_linked
from bench.report import BenchError, Report, Table

OPS = ("mm", "addmm", "bmm", "baddbmm")
COLUMNS = {
    "stock_ns": "stock ns",
    "simmer_ns": "Simmer ns",
    "extra_ns": "extra ns",
    "standard_error_ns": "error ns",
}


def time_calls(forced: list[str | None], options: Options, caches: Path, report: Report) -> None:
    """Forcing stock measures a call that is only passed on; forcing None, Simmer as it ships."""
    command = [*built_program("host_overhead", options), "--size", str(options.size)]
    table = Table({"served by": 14, "call": 13}, dict.fromkeys(COLUMNS.values(), ".0f"))
    for implementation in forced:
        force = implementation and ",".join(f"{op}={implementation}" for op in OPS)
        label = implementation or "tuner's choice"
        cache = caches / "overhead" / (implementation or "unforced")
        try:
            output, counters = run_linked(command, cache, options, force)
        except BenchError as error:
            report.add({"variant": label, "error": str(error)})
            continue
        figures = json.loads(output)
        for call, times in figures.items():
            table.row([label, call], [times[column] for column in COLUMNS])
        report.add({"variant": label, "figures": figures, "counters": counters})


def run(options: Options, caches: Path, report: Report) -> None:
    gpu = query_gpu("name")
    report.set_machine({"gpu": gpu or "none"})
    implementations = options.force or ("cublaslt" if gpu and options.device != "cpu" else "eigen",)
    time_calls(["stock", *implementations, None], options, caches, report)
