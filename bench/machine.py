"""What the benchmark runs on. The main process never starts CUDA, so a worker finds out."""

import gc
import os
import platform
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch

from bench.options import Options
from bench.programs import query_gpu
from bench.report import BenchError, Json, Report
from bench.variants import VARIANTS
from bench.worker import Worker


class Probe:
    def __init__(self, device: str) -> None:
        self._device = device

    def describe(self) -> Json:
        on_gpu = self._device == "cuda"
        return {
            "device": torch.cuda.get_device_name() if on_gpu else f"{platform.machine()} CPU",
            "driver": query_gpu("driver_version") or "none",
            "cores": len(os.sched_getaffinity(0)),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "transformers": version("transformers"),
            "timm": version("timm"),
        }


def prepare_machine(options: Options, report: Report) -> str:
    """Check what could spoil a long benchmark, describe the machine, and return the device."""
    if "libsimmer" in Path("/proc/self/maps").read_text():
        raise BenchError("Simmer is loaded, so nothing would be stock; leave out `simmer run`")
    if any(VARIANTS[name].cache for name in options.variants) and not find_spec("simmer"):
        raise BenchError("there is no simmer package; run `tools/dev exec python -m bench`")
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        raise BenchError("--device cuda: no GPU is available")
    if device == "cpu" and options.device is None and not options.tiny:
        raise BenchError("there is no GPU, and the jobs are too large for a CPU; try --tiny")

    gc.freeze()  # Or each worker's collector would walk, and so copy, all that has been imported.
    worker = Worker(partial(Probe, device), options.timeout)
    report.set_machine(worker.call(Probe.describe))
    worker.close()
    return device
