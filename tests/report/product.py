"""Repeats two products and two planted ops until the tuner rests. A third product comes once."""

import sys
import time

import torch
from planted import planted

import simmer

device = sys.argv[1]
rows, inner, columns = (4096, 512, 8191) if device == "cuda" else (96, 64, 255)
a = torch.randn(rows, inner, device=device, dtype=torch.float16)
b = torch.randn(inner, columns, device=device, dtype=torch.float16)
taller = torch.cat([a, a])
short, long = (torch.randn(count, 32, device=device) for count in (72, 88))  # of one class


def step():
    for result in torch.mm(a, b), torch.mm(taller, b), planted(short), planted(long):
        result.cpu()
    time.sleep(0.005)


torch.bmm(a[None, :7], b[None])
deadline = time.monotonic() + 120
while not ((stats := simmer.stats())["tuning_idle"] and stats["cases_tuned"] >= 4):
    assert time.monotonic() < deadline, stats
    step()
step()
