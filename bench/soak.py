"""Whether memory and the cost of a call stay flat while every call brings a new shape.

Usage: python -m bench.soak [--shapes N] [--seconds S] [--device cpu]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import cycle, islice, product
from pathlib import Path

import torch

from bench.report import Table

ROWS = 10
MEBIBYTE = 1 << 20
LONGEST_SIDE = 64
RECURRING = (48, 48, 48)


def shapes(count: int) -> Iterator[tuple[int, int, int]]:
    """Distinct up to 64³, in an order in which every stretch holds about the same work."""
    sides = range(1, LONGEST_SIDE + 1)
    every = list(product(sides, sides, sides))
    return islice(cycle(every[i] for i in torch.randperm(len(every)).tolist()), count)


def host_mebibytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / MEBIBYTE


def gpu_mebibytes(device: str) -> float | None:
    """All that is in use, since trials allocate outside torch's allocator."""
    if device != "cuda":
        return None
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / MEBIBYTE


def cpu_us_of_product(data: torch.Tensor, shape: tuple[int, int, int]) -> float:
    m, n, k = shape
    a, b = data[: m * k].view(m, k), data[: k * n].view(k, n)
    start = time.thread_time_ns()
    torch.mm(a, b)
    return (time.thread_time_ns() - start) / 1000


def soak(count: int, seconds: float, device: str) -> None:
    simmer = import_module("simmer")
    data = torch.randn(LONGEST_SIDE**2, device=device)
    table = Table(
        {"shapes": 8},
        {"new µs": ".1f", "known µs": ".1f", "host MiB": ".1f", "GPU MiB": ".0f", "tuned": "d"},
    )
    stream = shapes(count)
    started = time.monotonic()
    done = 0
    for row in range(1, ROWS + 1):
        new_us = known_us = 0.0
        stretch = list(islice(stream, count // ROWS))
        for shape in stretch:
            new_us += cpu_us_of_product(data, shape)
            known_us += cpu_us_of_product(data, RECURRING)
            done += 1
            while time.monotonic() - started < seconds * done / count:
                cpu_us_of_product(data, RECURRING)
        table.row(
            [str(row * len(stretch))],
            [
                new_us / len(stretch),
                known_us / len(stretch),
                host_mebibytes(),
                gpu_mebibytes(device),
                simmer.stats()["cases_tuned"],
            ],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=0, help="stretch the run to this long")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cuda", "cpu"), default=default_device)
    options = parser.parse_args()
    if options.shapes < ROWS:
        parser.error(f"--shapes must be at least {ROWS}")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ |= {"SIMMER_CACHE_DIR": cache, "SIMMER_DEVICES": options.device}
        soak(options.shapes, options.seconds, options.device)


if __name__ == "__main__":
    main()
