"""Train gpt.py with and without Simmer, and report what changed. Arguments go to gpt.py."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

GPT = Path(__file__).with_name("gpt.py")
SIMMER_RUN = ("simmer", "run", "--")
# Even two runs that happen to agree closely cannot vouch for a smaller difference than this.
MINIMUM_NOISE = 0.02
CASES_SHOWN = 5
MOST_THREADS = 4


@dataclass(frozen=True)
class Result:
    device: str
    loss: float
    median_ms: float
    interquartile_ms: float


def parse_result(output: str) -> Result:
    fields = dict(field.split("=") for field in output.splitlines()[-1].split()[1:])
    return Result(
        device=fields["device"],
        loss=float(fields["loss"]),
        median_ms=float(fields["median_ms"]),
        interquartile_ms=float(fields["interquartile_ms"]),
    )


def output_of(command: list[str], environment: dict[str, str]) -> str:
    process = subprocess.run(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=False
    )
    if process.returncode != 0:
        sys.exit(f"demo: `{' '.join(command)}` ended with status {process.returncode}")
    return process.stdout


def train(label: str, launcher: tuple[str, ...], environment: dict[str, str]) -> Result:
    command = [*launcher, sys.executable, str(GPT), *sys.argv[1:]]
    result = parse_result(output_of(command, environment))
    print(f"  {label:20} {result.median_ms:8.2f} ms a step   loss {result.loss:.4f}", flush=True)
    return result


def train_with_simmer(label: str, folder: Path) -> Result:
    """Train on the cache in `folder`, and print the counters."""
    stats_file = folder / "stats.json"
    environment = {"SIMMER_CACHE_DIR": str(folder / "cache"), "SIMMER_STATS": str(stats_file)}
    result = train(label, SIMMER_RUN, environment)
    if not stats_file.exists():
        sys.exit("demo: Simmer wrote no counters, so it did not run; is SIMMER_MODE set to off?")
    counters = json.loads(stats_file.read_text())
    stats_file.unlink()
    print(
        f"      {counters['calls']} calls in {counters['cases_seen']} cases:",
        f"{counters['cases_from_cache']} known from the cache,",
        f"{counters['cases_tuned']} tuned in {counters['trials']} trials,",
        f"{counters['rejected']} candidates rejected",
    )
    return result


def describe_cases(cases: list[dict[str, Any]]) -> str:
    wins = sorted(
        (case for case in cases if case["winner"] != "stock"), key=lambda case: -case["speedup"]
    )
    heading = f"Simmer found something faster than stock for {len(wins)} of {len(cases)} cases."
    rows = [
        f"  {case['speedup']:5.2f}x  {case['op']} {case['case']}: {case['winner']}"
        for case in wins[:CASES_SHOWN]
    ]
    return "\n".join([heading, *rows])


def verdict(stock: list[Result], simmer: Result) -> str:
    """Call a difference real only if it exceeds the spread between runs and within them."""
    stock_ms = [result.median_ms for result in stock]
    ratio = fmean(stock_ms) / simmer.median_ms
    noise = max(
        MINIMUM_NOISE,
        max(stock_ms) / min(stock_ms) - 1,
        *(result.interquartile_ms / result.median_ms for result in [*stock, simmer]),
    )
    if max(ratio, 1 / ratio) - 1 <= noise:
        finding = "no measurable difference"
    else:
        finding = "faster" if ratio > 1 else "slower"
    return (
        f"With a warm cache, Simmer ran at {ratio:.2f}x stock's speed on {simmer.device}: "
        f"{finding} (the noise is {noise:.0%})."
    )


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__, output_of([sys.executable, str(GPT), "--help"], {}), sep="\n\n")
        return
    if shutil.which("simmer") is None:
        sys.exit("demo: the simmer command is not on PATH; run `tools/dev demo`")

    # torch's threads spin while they wait, which ruins the timings if one of them lacks a core.
    spare_cores = len(os.sched_getaffinity(0)) - 1
    threads = os.environ.setdefault("OMP_NUM_THREADS", str(max(1, min(spare_cores, MOST_THREADS))))
    print(f"Training a small GPT four times, from one seed (CPU threads: {threads}):", flush=True)
    with tempfile.TemporaryDirectory(prefix="simmer-demo-") as folder:
        before = train("stock", (), {})
        train_with_simmer("Simmer, empty cache", Path(folder))
        warm = train_with_simmer("Simmer, warm cache", Path(folder))
        after = train("stock again", (), {})
        listing = output_of(
            ["simmer", "cache", "list", "--json"], {"SIMMER_CACHE_DIR": f"{folder}/cache"}
        )
    print(f"\n{describe_cases(json.loads(listing))}\n\n{verdict([before, after], warm)}")
    if warm.device == "cpu":
        print("The CPU goes through the same tuner and cache, but the large gains need a GPU.")


if __name__ == "__main__":
    main()
