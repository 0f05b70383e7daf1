"""forking.py DEVICE: forks in each step of a profile, and says when torch had global callbacks."""

import ctypes
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

seen = {"during_forks": [], "between_forks": []}


def look(when):
    has_global_callbacks = ctypes.CFUNCTYPE(ctypes.c_bool)(
        ("_ZN2at18hasGlobalCallbacksEv", ctypes.CDLL("libtorch_cpu.so"))
    )
    seen[when].append(has_global_callbacks())


def train(device):
    import torch

    model = torch.nn.Linear(64, 64, device=device)
    optimizer = torch.optim.SGD(model.parameters())
    x = torch.randn(64, 64, device=device)
    deadline = time.monotonic() + 200
    while Path("report.json").stat().st_size == 0:
        assert time.monotonic() < deadline
        model(x).sum().backward()
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        look("between_forks")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(model, x).result()
        optimizer.step()


# The first handler to be registered, before torch brings Simmer's, is the last before a fork.
before_fork = ctypes.CFUNCTYPE(None)(lambda: look("during_forks"))
ctypes.CDLL(None)["__register_atfork"](before_fork, None, None, None)
train(sys.argv[1])
print(json.dumps(seen))
