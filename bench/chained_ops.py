"""The bandwidth that the catalogue's references reach as chains: python -m bench.chained_ops

Each op runs forward on its call of training size, in bf16, and every operand's bytes count once.
"""

import functools
import importlib
import sys
from collections.abc import Callable

import torch
from torch.utils.benchmark import Timer

OPS = (
    *("layer_norm", "group_norm", "layer_norm_gated", "rms_norm_gated", "dyt", "poly_norm"),
    *("l2_norm", "softmax", "gelu", "sigmoid", "log_sigmoid", "swish", "sqrelu"),
)
CALLS_TO_LEARN = 5
COPIED_BYTES = 1 << 28


def seconds_of(call: Callable[[], object]) -> float:
    return float(Timer("call()", globals={"call": call}).blocked_autorange(min_run_time=0.2).median)


@torch.no_grad()
def main() -> None:
    simmer = importlib.import_module("simmer")
    if not torch.cuda.is_available():
        sys.exit("bench: chains need a GPU")
    source = torch.empty(COPIED_BYTES, dtype=torch.uint8, device="cuda")
    ceiling = 2 * COPIED_BYTES / seconds_of(source.clone)
    print(f"a copy moves {ceiling / 1e9:.0f} GB/s")
    for name in OPS:
        op = getattr(simmer.ops, name)
        arguments = op.arguments(op.typical, "bf16", "cuda")
        call = functools.partial(op.reference, *arguments)
        for _ in range(2):  # a chain forms around a norm only once that has been tuned
            for _ in range(CALLS_TO_LEARN):
                call()
            simmer.wait_until_idle()
        moved = sum(each.nbytes for each in (*arguments, call()) if torch.is_tensor(each))
        print(f"{name:<18}{moved >> 20:6} MB {moved / seconds_of(call) / ceiling:6.0%}", flush=True)


if __name__ == "__main__":
    main()
