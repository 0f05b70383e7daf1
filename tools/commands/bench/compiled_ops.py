"""Times torch.compile's kernels for `simmer bench --compiled`.

Takes a device and cases, each "OP CASE". Traces each op's stock, and prints "INDEX MICROSECONDS"
for every case for which torch.compile writes kernels of its own.
"""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["SIMMER_MODE"] = "off"  # before torch can load Simmer
sys.path.insert(0, str(Path(__file__).with_name("python")))

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from simmer import _core

Function = Callable[..., Any]

LAPS = 15
# About a millisecond, in which the host gets ahead of the GPU.
LEAD_IN_CYCLES = 2_000_000
#: For these torch.compile calls stock's kernels, or needs a whole optimizer step to gain.
PRODUCTS = "matmul", "grouped_mm", "scaled_mm"
LISTS = "foreach", "foreach_norm", "fused_adam"
FAMILIES_LEFT_TO_STOCK = *PRODUCTS, *LISTS, "convolution", "attention"


def launcher(
    line: str, device: str, compiler: Callable[[Function], Function]
) -> Callable[[], Any] | None:
    """Runs the case once, with its backward pass if it has one. None for an op left to stock."""
    if _core.call("describe", line.split()[0], False)["family"] in FAMILIES_LEFT_TO_STOCK:
        return None
    if " anchor=" in line:
        return None  # such a chain's stock has a kernel of ours in it, which cannot be traced
    sample = _core.call("sample", line, torch.device(device))
    tensors = [each for each in sample["tensors"] if each is not None]

    def stock(*present: torch.Tensor) -> Any:
        rest = iter(present)
        operands = [None if each is None else next(rest) for each in sample["tensors"]]
        return torch.ops._simmer.stock(line, operands, sample["scalars"])

    function = compiler(make_fx(stock)(*tensors))
    if not sample["has_gradient"]:
        return lambda: function(*tensors)
    leaf = tensors[0].requires_grad_()
    cotangent = torch.ones_like(function(*tensors)[0])
    return lambda: torch.autograd.grad(function(*tensors)[0], leaf, cotangent)


def reading_us(launch: Callable[[], Any], device: str) -> float:
    if device == "cpu":
        started = time.perf_counter()
        launch()
        return (time.perf_counter() - started) * 1e6
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(LEAD_IN_CYCLES)
    start.record()
    launch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def compile_whole(function: Function) -> Function:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def time_us(line: str, device: str) -> float | None:
    with contextlib.redirect_stdout(sys.stderr):
        launch = launcher(line, device, compile_whole)
        if launch is None:
            return None
        launch()
        return statistics.median(reading_us(launch, device) for _ in range(LAPS))


def main() -> None:
    device, *lines = sys.argv[1:]
    for index, line in enumerate(lines):
        try:
            if microseconds := time_us(line, device):
                print(index, microseconds, flush=True)
        except Exception as error:  # one case that does not compile must not cost the others
            reason = str(error).strip().partition("\n")[0]
            print(f"simmer: torch.compile failed on {line}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
