"""The Python job that `simmer doctor` runs. Prints its versions, and what probe.cpp prints.

Like an unmodified job, it never imports simmer.
"""

import importlib.util
import json
import platform
import sys


def intercepted_calls() -> int:
    simmer = sys.modules.get("simmer")
    return 0 if simmer is None else int(simmer.stats().get("calls", 0))


def examine_torch() -> dict[str, object]:
    import torch

    intercepted = {}
    for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        ones = torch.ones(128, 128, device=device)
        before = intercepted_calls()
        product = torch.mm(ones, ones)
        intercepted[device] = intercepted_calls() > before
        if not (product == 128).all():
            sys.exit(f"the product is wrong on {device}")
    return {"torch": torch.__version__, "intercepted": intercepted}


if __name__ == "__main__":
    found = examine_torch() if importlib.util.find_spec("torch") else {}
    print(json.dumps({"python": f"{sys.executable} (Python {platform.python_version()})", **found}))
