"""A LoRA fine-tune under torchrun, with and without `simmer run`."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from bench.figures import deviation
from bench.options import REPOSITORY, Options
from bench.programs import empty_cache, output_of, query_gpu, require_packages, run_linked
from bench.report import BenchError, Json, Report, Table

RENDEZVOUS = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")


def train(options: Options, device: str, cache: Path | None) -> Json:
    """On stock if there is no cache."""
    with tempfile.TemporaryDirectory(prefix="simmer-finetune-") as folder:
        command = [
            *("env", f"--chdir={REPOSITORY}", sys.executable, "-m", "torch.distributed.run"),
            *(*RENDEZVOUS, f"--nproc-per-node={options.ranks}", "-m", "bench.finetune", folder),
            *(f"--device={device}", f"--steps={options.finetune_steps}"),
            f"--optimizer={options.optimizer}",
            *(["--tiny"] if options.tiny else []),
        ]
        counters: Json = {}
        if cache:
            _, counters = run_linked(["simmer", "run", "--", *command], cache, options)
        else:
            output_of(command, {}, options.timeout)
        return {"counters": counters, **json.loads(Path(folder, "steps.json").read_text())}


def figures_of(result: Json, stock: Json) -> Json:
    """Means over the same batches, since each has its own length and so its own cost."""
    # The first step mostly loads libraries.
    whole, late = slice(1, None), slice(len(stock["step_ms"]) // 2, None)
    return {
        "ms": fmean(result["step_ms"][late]),
        "ratio": sum(stock["step_ms"][late]) / sum(result["step_ms"][late]),
        "whole_ratio": sum(stock["step_ms"][whole]) / sum(result["step_ms"][whole]),
        "peak_ratio": stock["peak_bytes"] and result["peak_bytes"] / stock["peak_bytes"],
        "loss_gap": deviation(result["losses"], stock["losses"]).maximum,
    }


def run(options: Options, caches: Path, report: Report) -> None:
    require_packages("transformers", "timm", "peft", "accelerate")
    cache = empty_cache(caches / "finetune")
    gpu = query_gpu("name")
    if not (gpu or options.device or options.tiny):
        raise BenchError("there is no GPU, and the job is too large for a CPU; try --tiny")
    device = options.device or ("cuda" if gpu else "cpu")
    report.set_machine({"gpu": gpu or "none", "device": device})
    table = Table(
        {"variant": 7, "replicas": 9},
        {"late ms": ".1f", "speed": ".3f", "overall": ".3f", "memory": ".3f", "loss gap": ".1e"},
    )

    stock = train(options, device, None)
    for variant in "stock", "cold", "warm":
        try:
            result = stock if variant == "stock" else train(options, device, cache)
        except BenchError as error:
            report.add({"variant": variant, "error": str(error)})
            continue
        figures = figures_of(result, stock)
        are_identical = result["replicas_are_identical"]
        table.row([variant, "identical" if are_identical else "different"], list(figures.values()))
        fault = None if are_identical else "the ranks ended with different weights"
        report.add({"variant": variant, "error": fault, "figures": figures, **result})
