"""Repeats two products that Simmer speeds up, until the tuner rests. A third comes only once."""

import sys
import time

import torch

import simmer

device = sys.argv[1]
# Stock has no fast 16-bit product on most CPUs, and none for such a width on a GPU.
rows, inner, columns = (4096, 512, 8191) if device == "cuda" else (96, 64, 255)
torch.set_num_threads(1)
a = torch.randn(rows, inner, device=device, dtype=torch.float16)
b = torch.randn(inner, columns, device=device, dtype=torch.float16)
taller = torch.cat([a, a])

torch.bmm(a[None, :7], b[None])
deadline = time.monotonic() + 120
while not ((stats := simmer.stats())["tuning_idle"] and stats["cases_tuned"] >= 2):
    assert time.monotonic() < deadline, stats
    torch.mm(a, b).cpu()
    torch.mm(taller, b).cpu()
    time.sleep(0.005)
