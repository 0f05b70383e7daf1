"""The C++ example, linked with and without Simmer."""

from pathlib import Path

from bench.options import REPOSITORY, Options
from bench.programs import built_program, empty_cache, output_of, query_gpu, run_linked
from bench.report import BenchError, Json, Report, Table

PROGRAMS = {
    "stock": "gpt_stock",
    "cold": "gpt_simmer",
    "warm": "gpt_simmer",
    "stock-again": "gpt_stock",
}


def parse_result(output: str) -> Json:
    """Read the example's last line: `result device=cpu steps=300 loss=4.2 ...`."""
    fields = dict(field.split("=") for field in output.splitlines()[-1].split()[1:])
    return {name: text if name == "device" else float(text) for name, text in fields.items()}


def run(options: Options, caches: Path, report: Report) -> None:
    cache = empty_cache(caches / "example")
    steps = ["--steps", str(options.example_steps)] if options.example_steps else []
    commands = {
        variant: [*built_program(program, options), *steps, str(REPOSITORY)]
        for variant, program in PROGRAMS.items()
    }
    report.set_machine({"gpu": query_gpu("name") or "none"})
    table = Table({"variant": 11, "device": 6}, {"step ms": ".2f", "speed": ".3f", "loss": ".4f"})

    stock_ms = None
    for variant, command in commands.items():
        try:
            if PROGRAMS[variant] == "gpt_simmer":
                output, counters = run_linked(command, cache, options)
            else:
                output, counters = output_of(command, {}, options.timeout), {}
        except BenchError as error:
            report.add({"variant": variant, "error": str(error)})
            continue
        result = parse_result(output)
        if variant == "stock":
            stock_ms = result["median_ms"]
        result["ratio"] = stock_ms / result["median_ms"] if stock_ms else None
        table.row(
            [variant, result["device"]], [result["median_ms"], result["ratio"], result["loss"]]
        )
        report.add({"variant": variant, "figures": result, "counters": counters})
