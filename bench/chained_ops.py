"""The catalogue's references as chains, on calls of training size: python -m bench.chained_ops

It gives their forward passes' share of a copy's bandwidth, for which each operand counts once.
"""

import argparse
import functools
import importlib
import itertools
import statistics
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

OPS = (
    *("layer_norm", "group_norm", "layer_norm_gated", "rms_norm_gated", "dyt", "poly_norm"),
    *("l2_norm", "softmax", "gelu", "sigmoid", "log_sigmoid", "swish", "sqrelu"),
)
DTYPES = ("bf16", "f32")
CALLS = 11
COPIED_BYTES = 1 << 27
HEAD_START_CYCLES = 40_000_000


def seconds_of(call: Callable[[], object]) -> float:
    """The GPU's time for one call. An event ends its chain, so that none reaches into the next."""
    events = [torch.Event("cuda", enable_timing=True) for _ in range(CALLS + 1)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    events[0].record()
    for event in events[1:]:
        result = call()
        event.record()
        del result  # only now, since a chain does not store a result that has died
    events[-1].synchronize()
    return statistics.median(map(torch.Event.elapsed_time, events, events[1:])) / 1000


def tune(simmer: Any, calls: Iterable[Callable[[], object]]) -> None:
    for _ in range(3):  # a chain forms around a norm only once that has been tuned
        for call in calls:
            seconds_of(call)
        simmer.wait_until_idle()


def arguments_of(simmer: Any, op: Any, dtype: str) -> list[Any]:
    with simmer.disabled():
        return list(op.arguments(op.typical, dtype, "cuda"))


@torch.no_grad()
def against_a_copy(simmer: Any) -> None:
    calls = {}
    for name, dtype in itertools.product(OPS, DTYPES):
        op = getattr(simmer.ops, name)
        calls[name, dtype] = functools.partial(op.reference, *arguments_of(simmer, op, dtype))
    tune(simmer, calls.values())
    with simmer.disabled():
        source = torch.empty(COPIED_BYTES, dtype=torch.uint8, device="cuda")
        ceiling = 2 * COPIED_BYTES / seconds_of(source.clone)
    print(f"a copy moves {ceiling / 1e9:.0f} GB/s")
    print(f"{'op':<18}{'dtype':<6}{'MB':>6}{'stock':>8}{'Simmer':>8}")
    for (name, dtype), call in calls.items():
        with simmer.disabled():
            moved = sum(each.nbytes for each in (*call.args, call()) if torch.is_tensor(each))
            on_stock = moved / seconds_of(call) / ceiling
        chained = moved / seconds_of(call) / ceiling
        print(f"{name:<18}{dtype:<6}{moved >> 20:6}{on_stock:8.0%}{chained:8.0%}", flush=True)


def both_passes(function: Callable[..., Any], arguments: list[Any]) -> object:
    result = function(*arguments)
    leaves = [each for each in arguments if torch.is_tensor(each)]
    return result, torch.autograd.grad(result, leaves, arguments[0].detach())


def against_packages(simmer: Any) -> None:
    chains, kernels = {}, {}
    for op in (getattr(simmer.ops, name) for name in OPS):
        for backend in (each for each in op.backends if not each.kernel.obstacle()):
            arguments = arguments_of(simmer, op, "bf16")
            key = op.title, backend.name
            chains[key] = functools.partial(both_passes, op.reference, arguments)
            kernels[key] = functools.partial(both_passes, backend, arguments)
            kernels[key]()  # which compiles it
    if not chains:
        sys.exit("bench: pip install liger-kernel fla-core")
    tune(simmer, chains.values())
    print(f"{'op':<18}{'package':<8}{'its us':>8}{'chains':>8}")
    for key, call in chains.items():
        with simmer.disabled():
            theirs = seconds_of(kernels[key])
        print(
            f"{key[0]:<18}{key[1]:<8}{1e6 * theirs:8.0f}{1e6 * seconds_of(call):8.0f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    purpose = "time both passes in bf16 against the installed packages' kernels instead"
    parser.add_argument("--packages", action="store_true", help=purpose)
    compare = against_packages if parser.parse_args().packages else against_a_copy
    simmer = importlib.import_module("simmer")
    if not torch.cuda.is_available():
        sys.exit("bench: chains need a GPU")
    print(torch.cuda.get_device_name())
    compare(simmer)


if __name__ == "__main__":
    main()
